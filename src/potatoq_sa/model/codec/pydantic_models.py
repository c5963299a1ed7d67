"""Pydantic models, handled through their own methods so that pydantic is never imported here."""

import sys
from functools import lru_cache
from typing import Any

import msgspec

_DUMP = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}


@lru_cache(maxsize=1024)
def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return issubclass(cls, getattr(pydantic, "BaseModel", ())) and hasattr(cls, "model_dump")


def dump_model(model: Any) -> Any:
    """Defaults are written, since a worker might compute others."""
    return model.model_dump(**_DUMP)


def drop_unset_nones(model: Any, content: Any) -> None:
    """Written, such a None would count as set, and a partial update with `exclude_unset` would erase data."""
    _drop_unset_nones(content, model.model_dump(**_DUMP, exclude_unset=True))


def read_model(cls: Any, value: Any) -> Any:
    data = msgspec.json.encode(value)
    # A strict model takes a date as text only from JSON, but JSON would turn tagged bytes into text.
    return cls.model_validate_json(data) if msgspec.json.decode(data) == value else cls.model_validate(value)


def validation_summary(error: Any) -> str | None:
    """A ValidationError's own text quotes the input, which may be a secret."""
    if not (type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors")):
        return None
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}.".removeprefix(": ")


def _drop_unset_nones(content: Any, explicit: Any) -> None:
    if content == explicit or type(content) is not type(explicit):
        return
    if type(content) is list:
        for pair in zip(content, explicit, strict=False):
            _drop_unset_nones(*pair)
    elif type(content) is dict:
        for name, item in list(content.items()):
            if name in explicit:
                _drop_unset_nones(item, explicit[name])
            elif item is None:
                del content[name]
