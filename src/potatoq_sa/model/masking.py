"""Stored values as they may be shown: plain JSON, without what is named like a secret."""

import re
from collections.abc import Sequence
from itertools import chain, repeat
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
_URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]{1,64})=([^\s&#]+)")
_PREVIEW = 120
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


class _Call(msgspec.Struct):
    args: list[Any] = []
    kwargs: dict[str, Any] = {}


def shown_value(text: str | None) -> Any:
    try:
        return None if text is None else _masked(msgspec.json.decode(text))
    except _UNREADABLE:
        return "(unreadable)"


def shown_call(payload: str, names: Sequence[str] | None) -> tuple[list[Any], dict[str, Any]]:
    """`names` says what each positional argument may be called, the last standing for any further ones.

    With None, the task is unknown to this program, so any positional text may be a secret.
    """
    try:
        call = msgspec.json.decode(payload, type=_Call)
        args, kwargs = [*map(_masked, call.args)], _by_name(call.kwargs)
    except _UNREADABLE:
        return ["(unreadable)"], {}
    if names is None:
        return [MASK if isinstance(value, str) else value for value in args], kwargs
    every_name = chain(names, repeat(names[-1] if names else ""))
    return [*map(_under, every_name, args, strict=False)], kwargs


def preview(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    parts = [*map(_json, args), *(f"{name}={_json(value)}" for name, value in kwargs.items())]
    line = ", ".join(parts)
    return line if len(line) <= _PREVIEW else line[: _PREVIEW - 1] + "…"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _by_name(named: dict[str, Any]) -> dict[str, Any]:
    return {name: _under(name, _masked(value)) for name, value in named.items()}


def _under(name: str, value: Any) -> Any:
    return MASK if _SECRET_NAME.search(name) else value


def _masked(tree: Any) -> Any:
    match tree:
        case str():
            text = _URL_PASSWORD.sub(rf"\1{MASK}@", tree)
            return _URL_PARAMETER.sub(lambda found: f"{found[1]}={_under(found[1], found[2])}", text)
        case [str(name), value]:  # a header, or an item of a dict whose keys aren't all text
            return [_masked(name), _under(name, _masked(value))]
        case list():
            return [_masked(item) for item in tree]
        case dict() if tree.keys() == {TAG, "v"}:
            return _masked(tree["v"])
        case dict():
            return _by_name(tree)
    return tree
