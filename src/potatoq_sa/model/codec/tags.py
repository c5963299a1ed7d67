"""Values that JSON has no word for travel as `{"$t": kind, "v": content}`. The kinds are a fixed list."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

TAG = "$t"
QUOTED_TAG = f'"{TAG}"'


def tagged(kind: type, content: object) -> dict[str, object]:
    return {TAG: kind.__name__, "v": content}


def untag(tree: Any) -> Any:
    """Turn parsed JSON back into the values that were tagged."""
    if type(tree) is list:
        return [untag(item) for item in tree]
    if type(tree) is not dict:
        return tree
    kind = tree.get(TAG)
    if type(kind) is str and kind in _READ and tree.keys() == {TAG, "v"}:
        return _READ[kind](untag(tree["v"]))
    return {key: untag(item) for key, item in tree.items()}


def _write_clock(value: datetime | time) -> object:
    # An offset alone would lose the zone, and with it the right answer to "a day later".
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold] if zone or value.fold else value.isoformat()


def _read_clock(kind: type[datetime] | type[time], content: Any) -> datetime | time:
    if isinstance(content, str):
        return kind.fromisoformat(content)
    text, zone, fold = content
    value = kind.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


WRITE: dict[type, Callable[[Any], object]] = {
    datetime: _write_clock,
    time: _write_clock,
    date: date.isoformat,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    Decimal: str,
    UUID: str,
    bytes: lambda value: b64encode(value).decode(),
    bytearray: lambda value: b64encode(value).decode(),
    float: repr,  # only NaN and the infinities
    int: hex,  # only past Python's limit on decimal digits
}

_READ: dict[str, Callable[[Any], object]] = {
    "datetime": lambda content: _read_clock(datetime, content),
    "time": lambda content: _read_clock(time, content),
    "date": date.fromisoformat,
    "timedelta": lambda content: timedelta(*content),
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": lambda content: b64decode(content, validate=True),
    "bytearray": lambda content: bytearray(b64decode(content, validate=True)),
    "float": float,
    "int": lambda content: int(content, 16),
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "frozendict": frozendict,
}
