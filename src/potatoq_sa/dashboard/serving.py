"""The dashboard on its own, for whoever is at this machine and holds the link."""

import os
import secrets
import socket
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from werkzeug.serving import WSGIRequestHandler, make_server

from potatoq_sa.api.app import Potatoq
from potatoq_sa.dashboard import access
from potatoq_sa.dashboard.mounting import standalone
from potatoq_sa.model.exceptions import ConfigurationError

_HOST = "127.0.0.1"


def serve(app: Potatoq, port: int = 8765) -> None:
    """Print a private link and serve it on loopback until interrupted. Port 0 takes any free port."""
    token = secrets.token_urlsafe(18)
    site = _behind(token, standalone(app, lambda request: True))
    with _listen(port) as listener:
        server = make_server(_HOST, port, site, threaded=True, request_handler=_Quiet, fd=listener.fileno())
        print(
            f"The dashboard for {app.name} is at http://{_HOST}:{listener.getsockname()[1]}/{token}/",
            flush=True,
        )
        server.serve_forever()


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigurationError(f"The dashboard's port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigurationError(f"The dashboard can't use port {port}: {reason}. Choose another.") from None


def _behind(token: str, site: WSGIApplication) -> WSGIApplication:
    """The token is the path's first part. A cookie would go to every other port of this machine too."""

    def guarded(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        answer = site
        if not access.is_loopback(environ.get("HTTP_HOST", "")):
            answer = access.refusal("This dashboard answers only at 127.0.0.1 and localhost.")
        elif not access.same(shift_path_info(environ) or "", token):
            answer = access.refusal("Open the link that the dashboard command printed.")
        return answer(environ, start_response)

    return guarded


class _Quiet(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Pages poll, and every path holds the token."""
