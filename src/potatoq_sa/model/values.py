"""Checks for the values that users give as options and settings. Each returns the value in one form."""

import difflib
import math
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, NoReturn

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.job import MAX_NAME_LENGTH, MAX_QUEUE_LENGTH

type Check[T] = Callable[[str, Any], T]

MAX_SECONDS = 100 * 365 * 86400.0

_WORDS = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmg])i?b?)?", re.IGNORECASE)


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    raise ConfigurationError(f"{name} must be {wanted}, not {value!r:.80}.")


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"Unknown {kind} {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")


def optional[T](check: Check[T]) -> Check[T | None]:
    def checked(name: str, value: Any) -> T | None:
        if value is None or (isinstance(value, str) and value.strip().lower() == "none"):
            return None
        return check(name, value)

    return checked


def flag(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    return _WORDS[word] if word in _WORDS else refuse(name, value, "true or false")


def whole(low: int, high: int = 2**31 - 1) -> Check[int]:
    def checked(name: str, value: Any) -> int:
        if type(value) is int and low <= value <= high:
            return value
        number = int(value) if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d+\s*", value) else value
        if not isinstance(number, int) or isinstance(number, bool) or not low <= number <= high:
            refuse(name, value, f"a whole number from {low}" + (f" to {high}" if high < 2**31 - 1 else " up"))
        return int(number)

    return checked


def offset(name: str, value: Any) -> float:
    """Seconds from now, where the past means now."""
    try:
        number = value.total_seconds() if isinstance(value, timedelta) else float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if isinstance(value, bool) or not abs(number) <= MAX_SECONDS:
        refuse(name, value, "a number of seconds or a timedelta, of at most 100 years")
    return number


def seconds(name: str, value: Any) -> float:
    number = offset(name, value)
    return number if number >= 0 else refuse(name, value, "zero or more seconds")


def period(name: str, value: Any) -> float:
    number = offset(name, value)
    return number if number > 0 else refuse(name, value, "more than zero seconds")


def flag_or_period(name: str, value: Any) -> bool | float:
    return flag(name, value) if str(value).strip().lower() in _WORDS.keys() - {"1"} else period(name, value)


def kibibytes(name: str, value: Any) -> int:
    """A bare number counts KiB, as in Celery."""
    match = _SIZE.fullmatch(str(value).strip())
    if not match or not float(match[1]):
        refuse(name, value, "a size such as '500MB', or a number of KiB")
    return int(float(match[1]) * 1024 ** "kmg".index((match[2] or "k").lower()))


def _label(limit: int) -> Check[str]:
    def checked(name: str, value: Any) -> str:
        if not (isinstance(value, str) and 0 < len(value) <= limit and value.isprintable()):
            refuse(name, value, f"text of 1 to {limit} printable characters")
        return str.__str__(value).strip() or refuse(name, value, "more than spaces")

    return checked


label = _label(MAX_NAME_LENGTH)
short_label = _label(MAX_QUEUE_LENGTH)
priority = whole(-32768, 32767)


def queue(name: str, value: Any) -> str:
    checked = short_label(name, value)
    return refuse(name, value, "one queue's name, with no comma") if "," in checked else checked


def labels(name: str, value: Any) -> tuple[str, ...]:
    """A list of names, or one string with commas between them."""
    items = [item for item in value.split(",") if item.strip()] if isinstance(value, str) else value
    if not isinstance(items, Iterable):
        refuse(name, value, "a name or a list of names")
    return tuple(label(name, item) for item in items)


def exception_classes(name: str, value: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in classes):
        refuse(name, value, "a tuple of exception classes")
    return classes
