"""Recording from the microphone."""

import re

import soundfile


def test_live_rows_equal_the_saved_audio_and_keep_their_columns(ui, analyzer):
    # With edited words, a row has none until /relabel answers, and here it never does.
    ui.add_word("wistful")
    ui.page.route_web_socket("**/relabel", lambda _: None)
    ui.reload()
    ui.page.press("#welcome [data-action=record]", "Enter")
    ui.expect("#segment-table tbody tr").not_to_have_count(0)
    ui.expect("#record:focus").to_have_text("Stop")
    header_offsets, cell_offsets = ui.page.evaluate(
        """["thead", "tbody"].map(part =>
            [...document.querySelector(`#segment-table ${part} tr`).cells]
                .map(cell => cell.getBoundingClientRect().x))"""
    )
    assert cell_offsets == header_offsets
    ui.page.keyboard.press("Enter")
    ui.expect("#export").to_be_enabled()
    results = analyzer.timeline(ui.download("#save-audio"))
    expected = [f"{result.arousal:.2f}" for result in results]
    ui.expect("#segment-table td:nth-child(3)").to_have_text(expected[:6])


def test_reload_on_a_throttled_cpu_keeps_the_whole_recording(open_tab):
    ui = open_tab()
    ui.page.click("#welcome [data-action=record]")
    ui.expect("#clock").to_contain_text(re.compile(r"^0:0[1-9]"))
    other_tab = open_tab()  # It must not take the recording in progress for an interrupted one.
    other_tab.expect("#welcome").to_be_visible()
    other_tab.page.close()

    session = ui.page.context.new_cdp_session(ui.page)
    session.send("Emulation.setCPUThrottlingRate", {"rate": 6})
    # The page's thread handles no block between here and the reload.
    with ui.page.expect_navigation(wait_until="commit"):
        ui.page.evaluate(
            """() => {
                const [, seconds] = /^0:(\\S+)/.exec(document.querySelector("#clock").textContent);
                sessionStorage.setItem("shown seconds", seconds);
                for (const start = Date.now(); Date.now() - start < 3000; );
                document.querySelector("#record").click();
                location.reload();
            }"""
        )
    session.send("Emulation.setCPUThrottlingRate", {"rate": 1})
    ui.expect("#recordings small").to_have_text([re.compile(r"0:\d\d")])
    shown_seconds = float(ui.page.evaluate("sessionStorage.getItem('shown seconds')"))
    assert soundfile.info(ui.download("#save-audio")).duration > shown_seconds + 2
