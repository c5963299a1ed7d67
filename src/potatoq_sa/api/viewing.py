"""From stored rows to what `app.jobs` returns."""

import base64
import inspect
from contextlib import suppress
from typing import Any

import msgspec

from potatoq_sa.model import masking, values
from potatoq_sa.model.exceptions import NotRegistered
from potatoq_sa.model.failure import Failure, storable
from potatoq_sa.model.filters import FINISHED, Filter
from potatoq_sa.model.job import Ending, Meta
from potatoq_sa.model.views import JobDetail, JobView, ProgressView
from potatoq_sa.store import browsing
from potatoq_sa.store.browsing import Place
from potatoq_sa.store.rows import Row
from potatoq_sa.store.shelves import SHELF_NAMES
lazy from potatoq_sa.api.app import Potatoq

_COPIED = [name for name in JobView.__struct_fields__ if name != "arguments"]


def job_view(app: Potatoq, row: Row) -> JobView:
    whole = len(row.preview) < browsing.PREVIEW_LENGTH
    arguments = masking.preview(*_call(app, row, row.preview)) if whole else "(too long to list)"
    return JobView(**_copied(row), arguments=arguments)


def job_detail(app: Potatoq, row: Row) -> JobDetail:
    args, kwargs = _call(app, row, row.payload)
    live, merged = row.state not in FINISHED, row.state == Ending.MERGED
    own_state = row.own_state if live else None
    return JobDetail(
        **_copied(row),
        arguments=masking.preview(args, kwargs),
        args=args,
        kwargs=kwargs,
        result=None if merged else masking.shown_value(row.result),
        attempts=Failure.all_in(row.attempts),
        progress=ProgressView(own_state, masking.shown_value(row.info)) if own_state else None,
        worker=row.worker if live else None,
        merged_into=row.result if merged else None,
        schedule=_schedule(row.meta),
        expires_at=row.expires_at if live else None,
    )


def _copied(row: Row) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _COPIED}


def _schedule(meta: str | None) -> str | None:
    try:
        return Meta.load(meta).schedule
    except msgspec.DecodeError:  # written by plain SQL
        return None


def _call(app: Potatoq, row: Row, payload: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        plan = app.tasks.plan(row.task)
    except NotRegistered:
        return masking.shown_call(payload, None)
    names = list(plan.codec.parameters)
    code = getattr(plan.function and inspect.unwrap(plan.function), "__code__", None)
    if code and (rest := inspect.getargs(code).varargs) in names:
        names = names[: names.index(rest) + 1]
    if row.workflow:  # the result of the step before may take the first place
        names = [" ".join(names[index : index + 2]) for index in range(len(names))]
    return masking.shown_call(payload, names)


def cursor_at(place: Place) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode([place.shelf, *place.key])).decode()


def place_of(cursor: str, wanted: Filter) -> Place:
    with suppress(ValueError, TypeError, msgspec.DecodeError):
        shelf, first, seq = msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=tuple[str, Any, int])
        first = msgspec.convert(first, browsing.key_type(shelf, wanted))
        if shelf in SHELF_NAMES and _fits(first) and _fits(seq):
            return Place(shelf, (first, seq))
    return values.refuse("cursor", cursor, "the next_cursor of a page with the same filters")


def _fits(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < 2**63
    return storable(value) == value if isinstance(value, str) else value.utcoffset() is not None
