"""Cluster-wide limits, and the keys by which a job comes under them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from potatoq_sa.model import values
from potatoq_sa.model.job import Keys

START_GRACE = 2.0
"""A job under a rate limit starts within this many seconds of its claim, or not at all."""

_RATE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:/\s*(s|sec|second|m|min|minute|h|hour|d|day))?", re.IGNORECASE)
_UNITS = {"s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}


@dataclass(frozen=True)
class Limit:
    """`Limit(2, per="tenant_id")` or `Limit("20/s")`. Tasks that give the same `name` share the limit."""

    amount: int | float | str
    per: str | Sequence[str] = ()
    name: str | None = None


class Gate(NamedTuple):
    """A checked `Limit`: at most `size` jobs at once, or `size` starts in any `window` seconds."""

    size: int
    window: float
    per: tuple[str, ...]
    name: str | None


def concurrency(option: str, value: Any) -> Gate:
    limit = value if isinstance(value, Limit) else Limit(value)
    return _gate(option, limit, values.whole(1)(option, limit.amount), 0.0)


def rate(option: str, value: Any) -> Gate:
    limit = value if isinstance(value, Limit) else Limit(value)
    match = _RATE.fullmatch(str(limit.amount).strip())
    if not match or not (amount := float(match[1])):
        values.refuse(option, limit.amount, "a rate such as '20/s', '100/m' or '5/h'")
    # A fraction stretches the window: "0.5/s" is one start in any two seconds.
    size = max(1, int(amount))
    return _gate(option, limit, size, _UNITS[(match[2] or "s")[0].lower()] * size / amount)


def _gate(option: str, limit: Limit, size: int, window: float) -> Gate:
    name = values.optional(values.short_label)(f"The name of {option}", limit.name)
    return Gate(size, window, values.labels(f"The per= of {option}", limit.per), name)


class Lane(NamedTuple):
    """The two limit keys that make up a lane's name. Either may be empty."""

    concurrency_key: str
    rate_key: str

    @classmethod
    def named(cls, name: str) -> Lane:
        concurrency_key, _, rate_key = name.partition(":")
        return cls(concurrency_key, rate_key)


@dataclass(frozen=True)
class Limits:
    """All that restricts one task's jobs."""

    app: str
    task: str
    concurrency: Gate | None = None
    rate: Gate | None = None
    ordered_by: tuple[str, ...] = ()
    unique: tuple[str, ...] | None = None
    debounce: float | None = None
    single_instance: bool | float = False

    def __bool__(self) -> bool:
        return bool(self.concurrency or self.rate or self.ordered_by or self.single_instance) or (
            self.unique is not None
        )

    @property
    def shared_names(self) -> list[str]:
        return sorted({gate.name for gate in (self.concurrency, self.rate) if gate and gate.name})

    def keys(self, arguments: Callable[[Sequence[str]], list[str]], *, mergeable: bool = True) -> Keys:
        """`arguments` gives the canonical text of the named arguments of the call."""

        def key(kind: str, per: Sequence[str], shared: str | None = None) -> str:
            scope = [self.app, kind, shared, None if shared else self.task, *(arguments(per) if per else ())]
            return blake2b(msgspec.json.encode(scope), digest_size=12).hexdigest()

        at_once = rated = None
        if self.concurrency:
            at_once = key("concurrency", self.concurrency.per, self.concurrency.name)
        elif self.single_instance:
            at_once = key("single", ())
        if self.rate:
            rated = key("rate", self.rate.per, self.rate.name)
        return Keys(
            f"{at_once or ''}:{rated or ''}",
            at_once,
            key("order", self.ordered_by) if self.ordered_by else None,
            key("unique", self.unique) if self.unique is not None and mergeable else None,
        )

    def key_to_pause(self, keys: Keys | None) -> str | None:
        """The narrowest key that `Snooze(pause=True)` can hold, or None for the whole task."""
        if keys is None:
            return None
        lane = Lane.named(keys.lane or "")
        gated = [(gate, key) for gate, key in zip((self.concurrency, self.rate), lane, strict=True) if gate]
        narrow = [key for gate, key in gated if gate.per]
        shared = [key for gate, key in gated if gate.name]
        return next(filter(None, [*narrow, *shared, keys.order_key]), None)
