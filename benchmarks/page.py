"""Time the page's collection view in Chromium: importing clips, and acting on the full table.

Run as `python -m benchmarks.page DIRECTORY...`, each with audio files. The browser shares the
server's cores.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.serve import TIMEOUT_SECONDS, run_server

_WAIT_FOR_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
_POLLING_MS = 100


def measure_collection(page: Page, paths: list[Path]) -> None:
    def report(label: str, action: Callable[[], object]) -> None:
        start_time = time.perf_counter()
        action()
        page.evaluate(_WAIT_FOR_FRAME)
        print(
            f"{len(paths):,} clips, {label}: {time.perf_counter() - start_time:.2f} s", flush=True
        )

    def wait_until(expression: str) -> None:
        page.wait_for_function(f"() => {expression}", polling=_POLLING_MS)

    def wait_for_results() -> None:
        label = f"Export {len(paths):,} clip"
        wait_until(f"document.querySelector('#export-label').textContent.startsWith('{label}')")
        wait_until("!document.querySelector('#export-csv').disabled")

    def import_files() -> None:
        page.set_input_files("#files", paths)
        page.click("nav >> text=Collection")
        wait_for_results()

    def export_table() -> None:
        with page.expect_download() as event:
            page.click("#export-csv")
        event.value.path()

    def reload_page() -> None:
        page.reload()
        page.click("nav >> text=Collection")
        wait_for_results()

    report("import and score", import_files)
    report(
        "then all timelines", lambda: wait_until("document.querySelector('#queue-progress').hidden")
    )
    report("sort", lambda: page.click("#clips th >> text=Arousal"))
    report("filter", lambda: page.fill("#text-filter", "1"))
    report("clear the filter", lambda: page.fill("#text-filter", ""))
    report("export CSV", export_table)
    report("reload", reload_page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    directories = parser.parse_args().directories
    with (
        run_server() as address,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for directory in directories:
            with browser.new_page() as page:
                page.set_default_timeout(1000 * TIMEOUT_SECONDS)
                page.goto(f"http://{address}/")
                page.wait_for_selector("nav [aria-current=true]")
                measure_collection(page, sorted(directory.iterdir()))


if __name__ == "__main__":
    main()
