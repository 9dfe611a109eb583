"""A real server on loopback, in a thread of the test process."""

import threading

from affectmap.server.app import create_server, get_url, open_listener
from affectmap.server.settings import Access


class ServerThread:
    def __init__(self, app, port=0):
        self._listener = open_listener(Access(), port)
        self.url, self.port = get_url(self._listener), self._listener.getsockname()[1]
        self._server = create_server(app)
        self._thread = threading.Thread(
            target=self._server.run, args=[[self._listener]], daemon=True
        )
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()
        self._listener.close()
