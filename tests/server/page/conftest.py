"""One server and one Chromium for the session, whose microphone plays a recording."""

import shutil
from contextlib import ExitStack

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from affectmap.server.app import create_app
from tests.server.page.driver import TIMEOUT_MS, PageDriver
from tests.server.server_thread import ServerThread


@pytest.fixture(scope="package")
def playwright():
    """Not for the session, as its event loop would stay active in the other tests' thread."""
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def chromium(playwright, speech_path):
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("Chromium is not installed")
    arguments = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={speech_path}",
    ]
    with playwright.chromium.launch(executable_path=executable, args=arguments) as browser:
        yield browser


@pytest.fixture(scope="session")
def url(start_server):
    return start_server()


@pytest.fixture
def browser(chromium):
    return chromium


@pytest.fixture
def open_tab(browser, url, tmp_path):
    """Return a function that opens a tab of one new profile.

    No script may fail, violate the security policy or contact another server.
    """
    drivers = []
    with browser.new_context() as context:

        def open_tab(url=url):
            drivers.append(PageDriver(context.new_page(), url, tmp_path))
            drivers[-1].load()
            return drivers[-1]

        yield open_tab
        assert not [error for driver in drivers for error in driver.errors]


@pytest.fixture
def ui(open_tab):
    return open_tab()


@pytest.fixture
def run_server(analyzer):
    """Return a function that starts a server of the test's own, optionally on a given port."""
    with ExitStack() as exit_stack:

        def run_server(port=0, **options):
            server = ServerThread(create_app(analyzer, **options), port)
            exit_stack.callback(server.stop)
            return server

        yield run_server


@pytest.fixture
def write_clip(speech, tmp_path):
    """Return a function that writes 1.5 s of speech. All variants have the same size."""

    def write_clip(name, variant):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        offset = 3000 + 1500 * variant
        soundfile.write(path, speech[offset : offset + 24_000], 13_000 + 500 * variant)
        return path

    return write_clip
