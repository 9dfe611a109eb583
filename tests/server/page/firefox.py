"""A minimal WebDriver BiDi client, since Playwright cannot drive a distribution's Firefox ESR."""

import itertools
import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.server.polling import TIMEOUT_SECONDS, wait_until

_PREFERENCES = {
    # No background networking. The page's address needs no DNS.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.download.folderList": 2,  # Use browser.download.dir.
    "browser.download.alwaysOpenPanel": False,
}


class FirefoxTab:
    def __init__(self, socket, download_directory):
        self._socket, self._ids = socket, itertools.count()
        self._download_directory = download_directory
        self.errors = []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]
        viewport = {"width": 1300, "height": 1200}
        self._call("browsingContext.setViewport", context=self._context, viewport=viewport)

    def _call(self, method, **parameters):
        message_id = next(self._ids)
        self._socket.send(json.dumps({"id": message_id, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(TIMEOUT_SECONDS))).get("id") != message_id:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _evaluate(self, expression):
        target = {"context": self._context}
        reply = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def _find_element(self, selector):
        expression = f"document.querySelector({json.dumps(selector)})"
        return {"sharedId": wait_until(lambda: self._evaluate(expression).get("sharedId"))}

    def _perform(self, source_type, actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def load(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")
        self._find_element("nav [aria-current=true]")

    def get_texts(self, selector):
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        texts = self._evaluate(f"{elements}.map(element => element.textContent)")
        return [text["value"] for text in texts["value"]]

    def wait_for_texts(self, selector, expected):
        wait_until(lambda: self.get_texts(selector) == expected)

    def set_files(self, selector, paths):
        element, files = self._find_element(selector), list(map(str, paths))
        self._call("input.setFiles", context=self._context, element=element, files=files)

    def click(self, selector, drag_by=None):
        origin = {"type": "element", "element": self._find_element(selector)}
        actions = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        actions.append({"type": "pointerDown", "button": 0})
        if drag_by:
            actions.append({"type": "pointerMove", "origin": "pointer", **drag_by})
        self._perform("pointer", [*actions, {"type": "pointerUp", "button": 0}])

    def type(self, text):
        keys = text.replace("\n", "\ue007")  # WebDriver's Enter.
        events = itertools.product(keys, ("keyDown", "keyUp"))
        self._perform("key", [{"type": event, "value": key} for key, event in events])

    def download(self, selector, file_name):
        self.click(f"{selector}:enabled")
        path = self._download_directory / file_name
        wait_until(lambda: path.exists() and path.stat().st_size)
        return path


@contextmanager
def open_firefox_tab(executable, directory):
    """Start Firefox with a new profile in `directory`, where its downloads also go."""
    (profile := directory / "profile").mkdir()
    preferences = _PREFERENCES | {"browser.download.dir": str(directory)}
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile]
    command += ["--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address_path = profile / "WebDriverBiDiServer.json"
            address = json.loads(
                wait_until(lambda: address_path.exists() and address_path.read_text())
            )
            url = f"ws://{address['ws_host']}:{address['ws_port']}/session"
            with connect(url, proxy=None) as socket:
                yield FirefoxTab(socket, directory)
        finally:
            process.terminate()
