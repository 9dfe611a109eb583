"""The page as a user operates it."""

import base64
import csv
import io
import re

from playwright.sync_api import expect

from affectmap.avd.scale import DIMENSIONS

TIMEOUT_MS = 60_000

_DROP_FILES = """entries => {
    const dataTransfer = new DataTransfer();
    for (const [name, base64] of entries) {
        const bytes = Uint8Array.from(atob(base64), character => character.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], name));
    }
    const event = new Event("drop", { bubbles: true, cancelable: true });
    document.body.dispatchEvent(Object.assign(event, { dataTransfer }));
}"""
_WAIT_FOR_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


class PageDriver:
    def __init__(self, page, url, download_directory):
        self.page, self.url, self.download_directory = page, url, download_directory
        self.errors, self.dialog_messages = [], []
        self.dialog_answer = ""  # The text for a prompt, or None to cancel dialogs.
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", lambda entry: "Policy" in entry.text and self.errors.append(entry.text))
        page.on("request", lambda request: url in request.url or self.errors.append(request.url))
        page.on("dialog", self._answer_dialog)

    def _answer_dialog(self, dialog):
        self.dialog_messages.append(dialog.message)
        if self.dialog_answer is None:
            dialog.dismiss()
        else:
            dialog.accept(self.dialog_answer)

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def load(self):
        self.page.goto(self.url)
        self.expect("nav [aria-current=true]").to_be_visible()

    def reload(self):
        self.page.reload()
        self.expect("nav [aria-current=true]").to_be_visible()

    def open_view(self, title):
        self.page.click(f"nav >> text={title}")
        self.expect("nav [aria-current=true]").to_have_text(title)

    def wait_until_idle(self):
        self.page.evaluate(_WAIT_FOR_FRAME)
        self.expect("#queue-progress").to_have_attribute("hidden", "")

    def add_files(self, *paths):
        self.page.set_input_files("#files", paths)
        self.wait_until_idle()

    def drop_files(self, paths_by_name):
        entries = [
            (name, base64.b64encode(path.read_bytes()).decode())
            for name, path in paths_by_name.items()
        ]
        self.page.evaluate(_DROP_FILES, entries)
        self.wait_until_idle()

    def download(self, selector):
        with self.page.expect_download() as event:
            self.page.press(selector, "Enter")
        event.value.save_as(path := self.download_directory / event.value.suggested_filename)
        return path

    def export_timeline(self, suffix):
        self.page.press("#export", "Enter")
        return self.download(f"#formats button:has(span:text-is('{suffix}'))")

    def expect_timeline_words(self, results):
        labels = [re.compile(f"^{re.escape(format_label(result))} ") for result in results]
        self.expect("#segment-table td:has(.marker)").to_have_text(labels[:6])

    def add_word(self, word):
        self.page.fill("#add-word input", word)
        self.page.press("#add-word input", "Enter")
        self.expect(".handle:focus").to_have_text(word.lower())

    def get_map_position(self, valence, arousal):
        self.page.locator("#map").scroll_into_view_if_needed()
        box = self.page.locator("#map .background").bounding_box()
        return box["x"] + valence * box["width"], box["y"] + (1 - arousal) * box["height"]

    def drag_word(self, word, valence, arousal):
        self.page.hover(f'.handle[data-key="{word}"] circle')
        self.page.mouse.down()
        self.page.mouse.move(*self.get_map_position(valence, arousal), steps=3)
        self.page.mouse.up()

    def start_rating(self):
        self.open_view("Rate")
        self.expect("#clip").to_be_visible()
        self.page.keyboard.press("r")

    def switch_rater(self, name):
        self.page.fill("#rater", name)
        self.page.press("#rater", "Enter")

    def expect_clip(self, number):
        self.expect("#clip-title").to_contain_text(f"Clip {number} of")

    def save_ratings(self):
        return read_csv(self.download("#save-ratings"))


def format_label(result):
    return result.word + "?" * (result.status == "unsure")


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


def get_scores(row):
    """Return the keys that give a row of ratings.csv, such as "435"."""
    return "".join(str(round(1 + 6 * float(row[dimension]))) for dimension in DIMENSIONS)
