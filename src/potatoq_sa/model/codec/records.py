"""Recognise users' classes, without importing the libraries that define them."""

import dataclasses
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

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


def type_of(value: object) -> Any:
    """The type that must arrive. asyncpg reads every UUID column into a private subclass."""
    kind = type(value)
    return UUID if kind.__module__.startswith("asyncpg.") and issubclass(kind, UUID) else kind


@lru_cache(maxsize=1024)
def is_mapped(cls: type) -> bool:
    return hasattr(cls, "_sa_class_manager")
