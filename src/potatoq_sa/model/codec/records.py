"""Recognise classes with named fields, without importing the libraries that define them."""

import dataclasses
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec


class Field(NamedTuple):
    name: str
    keyword: str | None  # None where the constructor doesn't take the field


@lru_cache(maxsize=1024)
def record_fields(cls: Any) -> tuple[Field, ...] | None:
    """The fields of a dataclass, an attrs class, a msgspec Struct or a named tuple."""
    if dataclasses.is_dataclass(cls):
        return tuple(Field(f.name, f.name if f.init else None) for f in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(Field(f.name, f.alias if f.init else None) for f in cls.__attrs_attrs__)
    if issubclass(cls, msgspec.Struct):
        return tuple(Field(name, name) for name in cls.__struct_fields__)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple(Field(name, name) for name in cls._fields)
    return None


def is_pydantic_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return issubclass(cls, getattr(pydantic, "BaseModel", ())) and hasattr(cls, "model_dump")


def is_mapped(cls: type) -> bool:
    return hasattr(cls, "_sa_class_manager")
