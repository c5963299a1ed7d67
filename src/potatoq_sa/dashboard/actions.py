"""What the buttons do. Whatever can't be undone, or reaches beyond the ticked jobs, asks first."""

from collections.abc import Callable
from contextvars import Context
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, urlencode

from flask import redirect, request
from werkzeug import Response

from potatoq_sa.api.app import Potatoq
from potatoq_sa.dashboard import query
from potatoq_sa.dashboard.rendering import render, url
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.filters import STATES
from potatoq_sa.model.views import Count

_RETURNS = ("overview", "jobs", "job", "errors", "queues", "schedules")


class Actions:
    def __init__(self, app: Potatoq) -> None:
        self._app = app

    def change_selected(self, change: str) -> str | Response:
        ids = request.form.getlist("id")
        if not ids:
            raise ConfigurationError(f"No jobs are selected. Tick the ones to {change}.")
        if change != "retry" and "confirmed" not in request.form:
            return self._ask(change, Count(len(ids)), url("change_selected", change=change), ids=ids)
        changed = self._change(change, id=ids)
        gone = change == "delete" and changed and request.form.get("back", "").startswith("job?")
        return _done(change, changed, "jobs" if gone else None)

    def change_matching(self, change: str) -> str | Response:
        given = query.given()
        if given.get("state") not in STATES:
            raise ConfigurationError(f"Choose the state of the jobs to {change}.")
        if "confirmed" in request.form:
            return _done(change, self._change(change, **query.filters(given)))
        # Jobs that arrive while the question is on screen weren't counted, so they are spared.
        spared = {} if given["state"] == "scheduled" else {"until": datetime.now(UTC).isoformat()}
        count = self._app.jobs.affected(change, **query.filters(spared | given))
        return self._ask(change, count, url("change_matching", change=change, **spared | given), given=given)

    def change_pause(self, change: str) -> Response:
        switch = self._app.jobs.pause if change == "pause" else self._app.jobs.resume
        switch(queue=request.args.get("queue"), task=request.args.get("task"))
        return _done(change)

    def change_schedule(self, change: str) -> Response:
        schedules, name = self._app.schedules, request.args.get("name", "")
        calls: dict[str, Callable[[str], object]] = {
            "pause": schedules.pause,
            "resume": schedules.resume,
            "run": schedules.run_now,
        }
        # In this context the change could join a transaction of the host app's, which may never commit.
        Context().run(calls[change], name)
        return _done("retry", 1) if change == "run" else _done(change)

    def _change(self, change: str, **which: Any) -> int:
        jobs = self._app.jobs
        if change == "cancel":
            return jobs.cancel(terminate="terminate" in request.form, **which)
        return jobs.retry(**which) if change == "retry" else jobs.delete(**which)

    def _ask(self, change: str, count: Count, action: str, **which: Any) -> str:
        back = request.form.get("back", "")
        return render(
            self._app,
            "confirm",
            change=change,
            count=count,
            action=action,
            back=back,
            way_out=_address(back),
            **which,
        )


def _done(did: str, count: int = 0, page: str | None = None) -> Response:
    return redirect(_address(page or request.form.get("back", ""), did=did, n=count), 303)


def _address(back: str, **notice: object) -> str:
    """`back` names one of our pages and its query, so it can't lead off the site."""
    page, _, asked = back.partition("?")
    kept = {name: value for name, value in parse_qsl(asked) if name not in ("did", "n")}
    return f"{url(page if page in _RETURNS else 'overview')}?{urlencode(kept | notice)}".removesuffix("?")
