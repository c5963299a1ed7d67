"""Templates to HTML, in an environment of our own, which the host app's Jinja settings can't reach."""

import json
from datetime import UTC, datetime
from functools import partial
from typing import Any

from flask import current_app, request, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined

from potatoq_sa.api.app import Potatoq
from potatoq_sa.api.jobs import REACH
from potatoq_sa.dashboard import wording
from potatoq_sa.model import times

_templates = Environment(
    loader=PackageLoader("potatoq_sa.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(app: Potatoq, template: str, **values: Any) -> str:
    notice = wording.notice(request.args.get("did", ""), request.args.get("n", 0, type=int))
    return _templates.get_template(f"{template}.html").render(app_name=app.name, notice=notice, **values)


def url(page: str, **query: Any) -> str:
    return url_for(f".{page}", **query)


def _here() -> str:
    """This page, for an action to come back to."""
    return f"{(request.endpoint or '').rpartition('.')[2]}?{request.query_string.decode('latin-1')}"


def _hosts_csrf_token() -> str | None:
    """Flask-WTF, where the host app uses it, refuses any form without its token."""
    make: Any = current_app.jinja_env.globals.get("csrf_token")
    return str(make()) if "csrf" in current_app.extensions and make else None


# A page that sets no `section` has no tab of its own, and isn't updated live.
_templates.globals.update(section=None, url=url, here=_here, hosts_csrf_token=_hosts_csrf_token, reach=REACH)
_templates.filters.update(
    compact=wording.compact,
    duration=times.duration,
    instant=times.instant,
    json=partial(json.dumps, indent=2, ensure_ascii=False),
    number=wording.number,
    plural=wording.plural,
    relative=lambda moment: wording.relative(moment, datetime.now(UTC)),
)
