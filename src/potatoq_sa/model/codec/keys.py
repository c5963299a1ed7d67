"""One text for all the ways to write a value, so that equal arguments share a limit or a unique key."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from potatoq_sa.model.codec.pydantic_models import is_model
from potatoq_sa.model.codec.records import record_fields
from potatoq_sa.model.codec.wire import to_json


def canonical(value: Any) -> str:
    if isinstance(value, Enum):
        return canonical(value.value)
    if isinstance(value, datetime) and value.utcoffset() is not None and 1 < value.year < 9999:
        value = value.astimezone(UTC)
    if value is None or isinstance(value, bool | bytes | bytearray | date | time | timedelta | UUID):
        return to_json(value).decode()
    if isinstance(value, str | PurePath):
        return to_json(str(value)).decode()
    if isinstance(value, int | float | Decimal):
        return _number(Decimal(str(value) if isinstance(value, float) else value))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(canonical, value))}]"
    if isinstance(value, set | frozenset):
        return f"[{','.join(sorted(map(canonical, value)))}]"
    if isinstance(value, dict | frozendict):
        return _object(value.items())
    kind: Any = type(value)
    if is_model(kind):
        return _object(value)
    if (fields := record_fields(kind)) is not None:
        return _object((name, getattr(value, name)) for name, _ in fields)
    if hasattr(value, "get_secret_value"):  # its text is the same mask for every secret
        return canonical(value.get_secret_value())
    # A sentinel default, or a type that only pydantic builds. The inherited repr holds an address.
    return to_json(kind.__name__ if kind.__repr__ is object.__repr__ else str(value)).decode()


def _object(pairs: Iterable[tuple[Any, Any]]) -> str:
    return "{" + ",".join(sorted(f"{canonical(key)}:{canonical(item)}" for key, item in pairs)) + "}"


def _number(number: Decimal) -> str:
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return str(number)
    if not number:
        return "0"
    # Decimal.normalize() would round to the precision of the thread's context.
    kept = len(bytes(digits).rstrip(b"\0"))
    exponent += len(digits) - kept
    return format(Decimal((sign, digits[:kept], exponent)), "f" if abs(exponent) < 100 else "e")
