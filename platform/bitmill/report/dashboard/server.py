"""`bitmill dashboard`: a read-only web server over a folder of runs, and TensorBoard beside it."""

import json
import logging
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from bitmill.config.errors import InputError
from bitmill.report.dashboard.access import Access, Headers
from bitmill.report.dashboard.live import Live, NotFound, found
from bitmill.report.render.page import asset, script

_OWN_SCRIPTS = ("server", "columns", "runs", "pictures", "run", "studies", "dashboard")
_FILES: dict[str, tuple[str, Callable[[], str]]] = {
    "/": ("text/html", lambda: asset("dashboard.html")),
    "/style.css": ("text/css", lambda: asset("style.css") + asset("runs.css")),
    "/plotly.js": ("text/javascript", lambda: asset("plotly.js")),
    "/dashboard.js": ("text/javascript", lambda: script(*_OWN_SCRIPTS)),
}
_SECONDS_TO_STOP = 0.1
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:; frame-ancestors 'none'"

log = logging.getLogger(__name__)


class _Server(ThreadingHTTPServer):
    live: Live

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.access = Access(host, self.server_address[1])

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # Its parent would also look the host's name up.


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    _is_admitted = False

    def do_GET(self) -> None:
        try:
            url = urlsplit(self.path)
        except ValueError:
            return self._reply(HTTPStatus.BAD_REQUEST, {"error": "The address is malformed."})
        host, cookies = (self.headers.get(key, "") for key in ("Host", "Cookie"))
        refusal = self.server.access.refusal(host, url.query, cookies)
        self._is_admitted = not refusal
        if refusal and url.path == "/":
            return self._send(HTTPStatus.FORBIDDEN, "text/plain", refusal.encode())
        if refusal:
            return self._reply(HTTPStatus.FORBIDDEN, {"error": refusal})
        if url.path in _FILES:
            kind, text = _FILES[url.path]
            return self._send(HTTPStatus.OK, kind, text().encode())
        try:
            with self.server.live.lock:
                answer = self._answer(url.path, parse_qs(url.query))
        except NotFound:
            return self._reply(HTTPStatus.NOT_FOUND, {"error": "There is no such page or run."})
        except InputError as error:
            return self._reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        self._reply(HTTPStatus.OK, answer)

    def _answer(self, route: str, query: dict[str, list[str]]) -> dict[str, Any]:
        live, first = self.server.live, {key: values[0] for key, values in query.items()}
        routes: dict[str, Callable[[], dict[str, Any]]] = {
            "/api/runs": lambda: live.runs(first.get("study")),
            "/api/studies": live.studies,
            "/api/conclusions": live.conclusions,
            "/api/run": lambda: live.run(first.get("key", "")),
            "/api/curves": lambda: live.curves(query.get("key", []), first.get("metric", "")),
            "/api/comparison": lambda: live.comparison(first),
        }
        return found(routes, route)()

    def _reply(self, status: HTTPStatus, content: dict[str, Any]) -> None:
        self._send(status, "application/json", json.dumps(content).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            for header in self.server.access.headers if self._is_admitted else ():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """The page asks every two seconds, which is no news."""


def _guarded(app: Any, access: Access) -> Any:
    """A WSGI application, for only those whom the dashboard admits."""

    def answer(request: dict[str, Any], start: Any) -> Any:
        parts = (request.get(key, "") for key in ("HTTP_HOST", "QUERY_STRING", "HTTP_COOKIE"))
        if refusal := access.refusal(*parts):
            start("403 Forbidden", [("Content-Type", "text/plain; charset=utf-8")])
            return [refusal.encode()]

        def start_admitted(status: str, headers: Headers, *error: Any) -> Any:
            return start(status, [*headers, *access.headers], *error)

        return app(request, start_admitted)

    return answer


@contextmanager
def _tensorboard(root: Path, host: str, access: Access) -> Iterator[int]:
    """Yields its port. It runs in this process, and so cannot outlive it."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    from tensorboard import program  # Slow to import.

    servers: list[Any] = []

    def make_server(app: Any, flags: Any) -> Any:
        servers.append(program.create_port_scanning_werkzeug_server(_guarded(app, access), flags))
        return servers[0]

    board = program.TensorBoard(server_class=make_server)
    # Its fast loader is another process, and would show again what a resumed run has taken back.
    board.configure(logdir=str(root), host=host, load_fast="false")
    try:
        board.launch()
    except program.TensorBoardServerException as error:
        raise InputError(f"cannot start TensorBoard: {error.msg}", "--tensorboard") from None
    try:
        yield servers[0].server_port
    finally:
        servers[0].shutdown()
        servers[0].server_close()


@contextmanager
def serving(root: Path, host: str, port: int, tensorboard: bool = False) -> Iterator[dict[str, str | None]]:
    """Yields the addresses of the dashboard and of TensorBoard. Port 0 takes a free one."""
    live = Live(root)
    try:
        server = _Server(host, port)
    except OSError as error:
        problem = f"cannot listen on {host}:{port}: {error.strerror}."
        raise InputError(f"{problem} Choose another.", "--port") from None
    if not os.path.lexists(live.index.root):
        log.warning("There is no folder %s yet. Its runs will appear as they start.", root)
    with server, ExitStack() as cleanup:
        server.live, access, board = live, server.access, None
        if tensorboard:
            live.tensorboard_port = cleanup.enter_context(_tensorboard(live.index.root, host, access))
            board = access.address(host, live.tensorboard_port)
        threading.Thread(target=server.serve_forever, args=(_SECONDS_TO_STOP,), daemon=True).start()
        cleanup.callback(server.shutdown)
        yield {"url": access.address(host, server.server_address[1]), "tensorboard": board}
