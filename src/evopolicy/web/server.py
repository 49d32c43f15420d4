"""A local server for one page and its API: loopback only, bounded requests, and nothing from outside."""

import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from evopolicy.errors import InputError, check_range
from evopolicy.progress import say
from evopolicy.report.shell import REPORT, Page

HOST = "127.0.0.1"
MOST_BYTES = 8_000_000
_MOST_COMPLAINTS = 10


def new_app(page: Page, report: Callable[[], Page] | None = None) -> FastAPI:
    """The page at /, a run's report at /report.html, and OpenAPI at /docs. An InputError becomes the status 422."""
    app = FastAPIOffline(title="evopolicy", version="1", redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MOST_BYTES)
    # Another site's name can be made to resolve to loopback; its pages then send that name as Host.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"], www_redirect=False)
    html = page.html()

    @app.get("/", include_in_schema=False)
    def index() -> HTMLResponse:
        return HTMLResponse(html, headers={"X-Frame-Options": "DENY"})

    if report:

        @app.get(f"/{REPORT}", include_in_schema=False)
        @app.get("/report", include_in_schema=False)
        def get_report() -> HTMLResponse:
            return HTMLResponse(report().html())

    @app.exception_handler(InputError)
    def refuse(_: Request, error: InputError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    def refuse_shape(_: Request, error: RequestValidationError) -> JSONResponse:
        """Unlike FastAPI's own answer, it does not send the input back, which may be large or not JSON."""
        complaints = error.errors()[:_MOST_COMPLAINTS]
        return JSONResponse(
            {"detail": [{key: each[key] for key in ("loc", "msg", "type")} for each in complaints]}, 422
        )

    return app


def listen(port: int) -> socket.socket:
    check_range("--port", port, 0, 65_535)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
    # Without this, a response's second packet waits 40 ms for the first one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve until interrupted."""
    address = f"http://{HOST}:{listener.getsockname()[1]}"
    say(f"The what-if page is at {address}/ and its API at {address}/docs. Ctrl-C stops it.")
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    # On a thread of its own, since a notebook's main thread already runs an event loop.
    with ThreadPoolExecutor(1) as thread, suppress(KeyboardInterrupt):
        serving = thread.submit(server.run, [listener])
        try:
            # Once Polars is loaded, Ctrl-C no longer ends a wait that has no time limit.
            while not wait([serving], timeout=0.2).done:
                pass
            serving.result()
        finally:
            server.should_exit = True
