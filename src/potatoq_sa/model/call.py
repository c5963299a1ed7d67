"""The options of one call: what `apply_async` takes beside the arguments."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

import msgspec

from potatoq_sa.model import celery, values
from potatoq_sa.model.exceptions import ConfigurationError


class CallKeywords(TypedDict, total=False):
    countdown: float | timedelta | None
    eta: datetime | None
    expires: float | timedelta | datetime | None
    queue: str | None
    priority: int | None
    task_id: str | None
    enqueue_on_commit: bool | None
    headers: Mapping[str, str] | None


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    countdown: float | None = None
    eta: datetime | None = None
    expires: float | datetime | None = None
    queue: str | None = None
    priority: int | None = None
    task_id: str | None = None
    enqueue_on_commit: bool | None = None
    headers: dict[str, str] | None = None


PLAIN_CALL = Call()


def instant(name: str, value: Any) -> datetime:
    if not isinstance(value, datetime):
        values.refuse(name, value, "a datetime")
    if value.utcoffset() is None:
        raise ConfigurationError(
            f"{name} has no time zone, so it could mean UTC or local time. Start from datetime.now(UTC)."
        )
    return value.astimezone(UTC)


def instant_or_offset(name: str, value: Any) -> float | datetime:
    return instant(name, value) if isinstance(value, datetime) else values.offset(name, value)


def _headers(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(text, str) for text in [*value, *value.values()]):
        values.refuse(name, value, "a dict of strings")
    return dict(value)


_CHECKS: dict[str, values.Check[Any]] = {
    "countdown": lambda name, value: max(values.offset(name, value), 0.0),
    "eta": instant,
    "expires": instant_or_offset,
    "queue": values.queue,
    "priority": values.priority,
    "task_id": lambda name, value: values.label(name, str(value)),
    "enqueue_on_commit": values.flag,
    "headers": _headers,
}


def check_call(given: Mapping[str, Any]) -> Call:
    checked = {}
    for name, value in given.items():
        if name not in _CHECKS:
            if not celery.accepts(name, value):
                raise ConfigurationError(
                    values.unknown("call option", name, _CHECKS) + celery.call_advice(name)
                )
        elif value is not None:
            checked[name] = _CHECKS[name](name, value)
    if "countdown" in checked and "eta" in checked:
        raise ConfigurationError("Give countdown or eta, not both.")
    return Call(**checked)
