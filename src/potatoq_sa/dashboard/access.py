"""Who gets in, which requests may change things, and what the browser may do with a page."""

import inspect
from collections.abc import Callable
from hmac import compare_digest
from urllib.parse import urlsplit

from flask import Request
from werkzeug import Response

from potatoq_sa.model.exceptions import ConfigurationError

Auth = Callable[[Request], bool | Response | None]

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    # Not no-referrer, under which browsers blank the Origin that `refuse_other_sites` reads.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def basic_auth(user: str, password: str) -> Auth:
    """An `auth` that has the browser ask for this user name and password."""
    if not (isinstance(user, str) and isinstance(password, str) and user and password):
        raise ConfigurationError("basic_auth needs a user name and a password, and neither may be empty.")
    if ":" in user:
        raise ConfigurationError("basic_auth's user name has a colon, which browsers can't send. Remove it.")

    def auth(request: Request) -> bool | Response:
        given = request.authorization
        if (
            given
            and given.type == "basic"
            and same(f"{given.username}:{given.password}", f"{user}:{password}")
        ):
            return True
        challenge = {"WWW-Authenticate": 'Basic realm="Jobs", charset="UTF-8"'}
        return Response("Sign in to see the dashboard.\n", 401, challenge)

    return auth


def same(given: str, secret: str) -> bool:
    return compare_digest(given.encode(), secret.encode())


def check_auth(auth: object) -> None:
    if not callable(auth):
        raise ConfigurationError(
            "The dashboard shows jobs' arguments and can delete jobs, so it needs auth=. Pass "
            "basic_auth(user, password), or a function that takes the request and returns True to admit it."
        )
    if inspect.iscoroutinefunction(auth):
        raise ConfigurationError("The dashboard calls auth on a thread, so write it with def, not async def.")


def refuse_strangers(auth: Auth, request: Request) -> Response | None:
    verdict = auth(request)
    # Being truthy isn't enough: so are ("Go away", 403), a coroutine and an anonymous user.
    if verdict is True:
        return None
    if isinstance(verdict, Response):
        return verdict
    if not verdict:
        return refusal("You may not see this dashboard.")
    raise TypeError(
        f"The dashboard's auth returned a {type(verdict).__name__}. Return True, False or a Flask response."
    )


def refuse_other_sites(request: Request) -> Response | None:
    """Browsers say where a request comes from, in headers that no page can set."""
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return None
    if site := request.headers.get("Sec-Fetch-Site"):
        ours = site == "same-origin"
    else:  # plain HTTP, where browsers send only Origin
        ours = request.headers.get("Origin", "").partition("://")[2] == request.headers.get("Host")
    if ours:
        return None
    return refusal(
        "Changes must come from the dashboard's own pages. If this one did, have your proxy pass on the "
        "Host header, or use HTTPS."
    )


def is_loopback(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").hostname in ("127.0.0.1", "localhost", "::1")
    except ValueError:
        return False


def refusal(reason: str) -> Response:
    return Response(f"{reason}\n", 403)


def confine(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
