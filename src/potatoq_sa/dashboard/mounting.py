"""The dashboard as a Flask blueprint, and as an ASGI app."""

from typing import Any

from a2wsgi import WSGIMiddleware
from flask import Blueprint, Flask, request

from potatoq_sa.api.app import Potatoq
from potatoq_sa.dashboard import access
from potatoq_sa.dashboard.actions import Actions
from potatoq_sa.dashboard.pages import Pages
from potatoq_sa.model.exceptions import ConfigurationError, PotatoqError


def blueprint(app: Potatoq, *, auth: access.Auth) -> Blueprint:
    """For `flask_app.register_blueprint(..., url_prefix="/jobs")`.

    `auth(request)` returns True to admit the request, False to refuse it, or a response to send instead.
    """
    if not isinstance(app, Potatoq):
        raise ConfigurationError(f"The dashboard takes your Potatoq app, not a {type(app).__name__}.")
    access.check_auth(auth)
    site = Blueprint("potatoq_sa", __name__, static_folder="static", static_url_path="/assets")

    @site.before_request
    def guard() -> Any:
        return access.refuse_other_sites(request) or access.refuse_strangers(auth, request)

    site.after_request(access.confine)
    pages, actions = Pages(app), Actions(app)
    site.add_url_rule("/", view_func=pages.overview)
    for page in (pages.jobs, pages.job, pages.errors, pages.queues, pages.schedules, pages.workers):
        site.add_url_rule(f"/{page.__name__}", view_func=page)
    for rule, action in {
        "/selected/<any(retry, cancel, delete):change>": actions.change_selected,
        "/matching/<any(retry, cancel, delete):change>": actions.change_matching,
        "/queues/<any(pause, resume):change>": actions.change_pause,
        "/schedules/<any(pause, resume, run):change>": actions.change_schedule,
    }.items():
        site.add_url_rule(rule, view_func=action, methods=["POST"])
    site.register_error_handler(PotatoqError, pages.problem)
    return site


def asgi(app: Potatoq, *, auth: access.Auth) -> Any:
    """For `fastapi_app.mount("/jobs", ...)`. `auth` gets a Flask request here too."""
    return WSGIMiddleware(standalone(app, auth))  # type: ignore[arg-type]


def standalone(app: Potatoq, auth: access.Auth) -> Flask:
    site = Flask(__name__, static_folder=None)
    site.register_blueprint(blueprint(app, auth=auth))
    return site
