"""Which jobs an admin call is about."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypedDict

from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.failure import storable
from potatoq_sa.model.job import Ending

UNFINISHED = ("running", "ready", "scheduled", "waiting")
FINISHED = tuple(ending.value for ending in Ending)
STATES = (*UNFINISHED, "dead", *FINISHED)


class FilterKeywords(TypedDict, total=False):
    state: str | Sequence[str] | None
    queue: str | None
    task: str | None
    since: datetime | timedelta | None  # a timedelta means that long ago
    until: datetime | timedelta | None
    error: str | None  # a part of the error, in any case
    error_is: str | None  # the whole of it
    error_type: str | None  # the name of its class
    workflow: str | None


class Filter(NamedTuple):
    state: tuple[str, ...] = ()
    queue: str | None = None
    task: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    error: str | None = None
    error_is: str | None = None
    error_type: str | None = None
    workflow: str | None = None


def check_filter(given: Mapping[str, Any]) -> Filter:
    """Empty text is refused: taken as no filter, an unset variable would widen a delete."""
    for name in given.keys() - _CHECKS.keys():
        raise ConfigurationError(values.unknown("filter", name, _CHECKS))
    return Filter(**{name: _CHECKS[name](name, value) for name, value in given.items() if value is not None})


def _states(name: str, value: Any) -> tuple[str, ...]:
    states = values.labels(name, value)
    if not states or not set(states) <= set(STATES):
        values.refuse(name, value, f"one of {', '.join(STATES)}")
    return states


def _moment(name: str, value: Any) -> datetime:
    if isinstance(value, timedelta):
        return datetime.now(UTC) - timedelta(seconds=values.offset(name, value))
    if not isinstance(value, datetime) or value.utcoffset() is None or not 1 < value.year < 9999:
        values.refuse(name, value, "a datetime with a time zone, or a timedelta for that long ago")
    return value


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > 4000:
        values.refuse(name, value, "text of 1 to 4000 characters")
    return storable(value)


_CHECKS: dict[str, values.Check[Any]] = {
    "state": _states,
    "queue": values.short_label,
    "task": values.label,
    "since": _moment,
    "until": _moment,
    "error": _text,
    "error_is": _text,
    "error_type": _text,
    "workflow": values.label,
}
