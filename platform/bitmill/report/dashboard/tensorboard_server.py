"""TensorBoard beside the dashboard."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError
from bitmill.report.dashboard.access import Access, Headers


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
def tensorboard_serving(root: Path, host: str, access: Access) -> Iterator[int]:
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
