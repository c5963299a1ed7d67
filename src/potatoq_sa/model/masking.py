"""Stored values as they may be shown: plain JSON, without what is named like a secret."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec

from potatoq_sa.model.codec.tags import TAG

MASK = "********"

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|authorization|cookie|(api|access|private|signing).?key"
    r"|(^|[\W_])(pass|pwd|auth|otp|pin|jwt|cvv|cvc|dsn)($|[\W_])",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")
_PREVIEW = 120


def shown_value(text: str | None) -> Any:
    try:
        return None if text is None else _masked(msgspec.json.decode(text))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return "(unreadable)"


def shown_call(payload: str, names: Sequence[str] | None) -> tuple[list[Any], dict[str, Any]]:
    """`names` are those of the positional parameters, or None if this program doesn't know the task."""
    call = shown_value(payload)
    args, kwargs = (call.get("args", []), call.get("kwargs", {})) if isinstance(call, dict) else (None, None)
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        return ["(unreadable)"], {}
    if names is None:  # any text may be a secret
        return [MASK if isinstance(value, str) else value for value in args], kwargs
    named = zip_longest(names[: len(args)], args, fillvalue="")
    return [_under(name, value) for name, value in named], kwargs


def preview(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    parts = [*map(_json, args), *(f"{name}={_json(value)}" for name, value in kwargs.items())]
    line = ", ".join(parts)
    return line if len(line) <= _PREVIEW else line[: _PREVIEW - 1] + "…"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _under(name: Any, value: Any) -> Any:
    return MASK if isinstance(name, str) and _SECRET_NAME.search(name) else value


def _masked(tree: Any) -> Any:
    match tree:
        case str():
            return _URL_PASSWORD.sub(rf"\1{MASK}@", tree)
        case [str(name), value]:  # a header, or an item of a dict whose keys aren't all text
            return [_masked(name), _under(name, _masked(value))]
        case list():
            return [_masked(item) for item in tree]
        case dict() if tree.keys() == {TAG, "v"}:
            return _masked(tree["v"])
        case dict():
            return {name: _under(name, _masked(value)) for name, value in tree.items()}
    return tree
