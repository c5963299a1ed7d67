"""The server behind `--health-port`. It runs in the supervisor, where no task can stall it."""

import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from socketserver import ThreadingTCPServer
from typing import Any

from potatoq_sa.model.exceptions import ConfigurationError
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.worker.metrics import Metrics
lazy from potatoq_sa.worker.supervisor import Supervisor

_TEXT = "text/plain; version=0.0.4; charset=utf-8"  # the version is that of Prometheus's format


class Health(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, app: Potatoq, supervisor: Supervisor, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ConfigurationError(
                f"Can't listen on {host}:{port}: {error.strerror}. Check --health-port and --health-host."
            ) from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        self._supervisor = supervisor
        self._metrics = None
        if find_spec("prometheus_client"):
            self._metrics = Metrics(app, supervisor)

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="potatoq health", daemon=True).start()

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        match path:
            case "/livez":
                return _verdict(self._supervisor.why_not_alive())
            case "/readyz":
                return _verdict(self._supervisor.why_not_ready())
            case "/metrics" if self._metrics:
                return HTTPStatus.OK, self._metrics.render()
            case "/metrics":
                return HTTPStatus.NOT_IMPLEMENTED, b"Metrics need: pip install 'potatoq-sa[prometheus]'\n"
        return HTTPStatus.NOT_FOUND, b"Try /livez, /readyz or /metrics.\n"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a prober that hung up is no news
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Health
    timeout = 10

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", _TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the log."""


def _verdict(problem: str | None) -> tuple[HTTPStatus, bytes]:
    return HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, f"{problem or 'ok'}\n".encode()
