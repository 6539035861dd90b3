"""A task's web site. It notes each request, so that a condition can see what a form sent."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote_plus

FOLDER, _LOG = Path("/tmp/site"), Path("/tmp/site.log")
_PORT = 8000


class _Pages(SimpleHTTPRequestHandler):
    def do_GET(self, sent: str = "") -> None:
        with _LOG.open("a") as log:
            print(*unquote_plus(f"{self.command} {self.path} {sent}").split(), file=log)
        super().do_GET()

    def do_POST(self) -> None:
        self.do_GET(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace"))

    def guess_type(self, path: object) -> str:
        kind = super().guess_type(str(path))
        return f"{kind}; charset=utf-8" if kind.startswith("text/") else kind

    def log_message(self, *_: object) -> None:
        pass


def serve() -> None:
    _LOG.touch()
    server = ThreadingHTTPServer(("127.0.0.1", _PORT), partial(_Pages, directory=str(FOLDER)))
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
