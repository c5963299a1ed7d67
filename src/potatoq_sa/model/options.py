"""Task options: what `@app.task(...)` takes, and what `task_<option>` settings give as defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict

from potatoq_sa.model import celery, limits, values
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.limits import Gate, Limit, Limits
from potatoq_sa.model.values import Check, optional

Seconds = float | timedelta
Names = str | Sequence[str]


class TaskKeywords(TypedDict, total=False):
    """For type checkers. `bind` and `transactional` change a task's type, so they are spelled out apart."""

    name: str
    aliases: Names
    queue: str
    priority: int
    enqueue_on_commit: bool
    ignore_result: bool
    autoretry_for: Sequence[type[BaseException]]
    max_retries: int | None
    default_retry_delay: Seconds
    retry_backoff: bool | Seconds
    retry_backoff_max: Seconds
    retry_jitter: bool
    soft_time_limit: Seconds | None
    time_limit: Seconds | None
    single_instance: bool | Seconds
    unique: bool | Names
    debounce: Seconds
    concurrency: int | Limit
    rate_limit: str | Limit | None
    ordered_by: Names
    subscribe: Names
    acks_late: bool
    reject_on_worker_lost: bool
    track_started: bool
    serializer: str


@dataclass(frozen=True)
class Options:
    name: str | None = None
    aliases: tuple[str, ...] = ()
    queue: str = "default"
    priority: int = 0
    bind: bool = False
    enqueue_on_commit: bool = True
    ignore_result: bool = False
    autoretry_for: tuple[type[BaseException], ...] = ()
    max_retries: int | None = 3
    default_retry_delay: float | None = None
    retry_backoff: bool | float | None = None
    retry_backoff_max: float = 600.0
    retry_jitter: bool = True
    soft_time_limit: float | None = None
    time_limit: float | None = 3600.0
    transactional: bool = False
    single_instance: bool | float = False
    unique: bool | tuple[str, ...] = False
    debounce: float | None = None
    concurrency: Gate | None = None
    rate_limit: Gate | None = None
    ordered_by: tuple[str, ...] = ()
    subscribe: tuple[str, ...] = ()

    def limits(self, app: str, task: str, parameters: Sequence[str]) -> Limits:
        unique = None if self.unique is False else tuple(parameters) if self.unique is True else self.unique
        named = {
            "concurrency": self.concurrency.per if self.concurrency else (),
            "rate_limit": self.rate_limit.per if self.rate_limit else (),
            "ordered_by": self.ordered_by,
            "unique": unique or (),
        }
        for option, names in named.items():
            for name in set(names) - set(parameters):
                raise ConfigurationError(
                    f"{task}: {option} names no parameter. {values.unknown('parameter', name, parameters)} "
                    f"The task takes: {', '.join(parameters) or 'nothing'}."
                )
        if self.debounce and unique is None:
            raise ConfigurationError(f"{task}: debounce needs unique=, to say which calls are the same.")
        if self.single_instance and self.concurrency:
            raise ConfigurationError(
                f"{task}: single_instance skips a second run and concurrency makes it wait. Choose one."
            )
        return Limits(
            app,
            task,
            self.concurrency,
            self.rate_limit,
            self.ordered_by,
            unique,
            self.debounce,
            self.single_instance,
        )


def _unique(name: str, value: Any) -> bool | tuple[str, ...]:
    return value if isinstance(value, bool) else values.labels(name, value)


CHECKS: dict[str, Check[Any]] = {
    "name": optional(values.label),
    "aliases": values.labels,
    "queue": values.queue,
    "priority": values.priority,
    "bind": values.flag,
    "enqueue_on_commit": values.flag,
    "ignore_result": values.flag,
    "autoretry_for": values.exception_classes,
    "max_retries": optional(values.whole(0)),
    "default_retry_delay": optional(values.seconds),
    "retry_backoff": optional(values.flag_or_period),
    "retry_backoff_max": values.seconds,
    "retry_jitter": values.flag,
    "soft_time_limit": optional(values.period),
    "time_limit": optional(values.period),
    "transactional": values.flag,
    "single_instance": values.flag_or_period,
    "unique": _unique,
    "debounce": optional(values.period),
    "concurrency": optional(limits.concurrency),
    "rate_limit": optional(limits.rate),
    "ordered_by": values.labels,
    "subscribe": values.labels,
}

PER_TASK = {"name", "aliases", "bind", "transactional", "unique", "debounce", "ordered_by", "subscribe"}
"""These depend on the function, so they have no app-wide default."""


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    checked = {}
    for name, value in given.items():
        if name in CHECKS:
            checked[name] = CHECKS[name](name, value)
        elif not celery.accepts(name, value):
            raise ConfigurationError(values.unknown("task option", name, CHECKS) + celery.advice(name))
    return checked
