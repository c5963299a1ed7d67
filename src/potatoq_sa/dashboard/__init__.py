"""The web dashboard: a thin, server-rendered layer over `app.jobs` and `app.schedules`."""

try:
    import a2wsgi as _a2wsgi  # noqa: F401
    import flask as _flask  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"The dashboard needs {error.name}. Run `pip install 'potatoq-sa[dashboard]'`.", name=error.name
    ) from None

from potatoq_sa.dashboard.access import Auth, basic_auth
from potatoq_sa.dashboard.mounting import asgi, blueprint
from potatoq_sa.dashboard.serving import serve

__all__ = ["Auth", "asgi", "basic_auth", "blueprint", "serve"]
