"""Turn a value into a tree that JSON holds exactly. Annotations play no part here."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from itertools import chain
from math import isfinite
from pathlib import PurePath
from typing import Any

import msgspec

from potatoq_sa.model.codec.bounds import Bounds, Refusal
from potatoq_sa.model.codec.pydantic_models import drop_unset_nones, dump_model, is_model
from potatoq_sa.model.codec.records import is_mapped, record_fields, type_of
from potatoq_sa.model.codec.tags import QUOTED_TAG, TAG, WRITE, tagged

# Python refuses to read or write an int of more than 4,300 decimal digits.
MAX_DIGITS = 4000
_MAX_INT_BITS = 3 * MAX_DIGITS
_BUILTINS = (dict, frozendict, list, tuple, set, frozenset, str, *WRITE)

to_json = msgspec.json.Encoder().encode


def is_enormous(value: object) -> bool:
    return type(value) is int and value.bit_length() > _MAX_INT_BITS


def plain_size(value: object, room: int, max_depth: int) -> int | None:
    """A lower bound on the bytes of a value that is JSON already, or None if it needs more work.

    Stops counting, with a size past the limit, so that a list shared many times over can't take for ever.
    """
    size = 0
    level: list[Any] = [(value,)]
    for _ in range(max_depth + 1):
        lists: list[Any] = []
        dicts: list[Any] = []
        for item in chain.from_iterable(level):
            kind = type(item)
            if kind is str:
                size += len(item)
            elif kind is int:
                if item.bit_length() > _MAX_INT_BITS:
                    return None
            elif kind is dict:
                dicts.append(item)
            elif kind is list:
                lists.append(item)
            elif not (item is None or kind is bool or (kind is float and isfinite(item))):
                return None
        size += 2 * sum(map(len, lists)) + 4 * sum(map(len, dicts))
        if size > room or not (lists or dicts):
            return size
        keys = list(chain.from_iterable(dicts))
        if not set(map(type, keys)) <= {str} or TAG in keys:
            return None
        size += sum(map(len, keys))
        level = [*lists, *map(dict.values, dicts)]
    return None


class Writer:
    """Writes one value, and counts it against the bounds as it goes."""

    def __init__(self, bounds: Bounds, name: str) -> None:
        self._bounds = bounds
        self._name = name
        self._room = bounds.max_bytes

    def is_plain(self, value: object, depth: int = 0) -> bool:
        size = plain_size(value, self._room, self._bounds.max_depth - depth)
        self._spend(size or 0)
        return size is not None

    def write(self, value: Any, depth: int = 0) -> object:
        kind = type(value)
        self._spend(len(value) + 1 if kind in (str, bytes, bytearray) else 1)
        if value is None or kind is str or kind is bool:
            return value
        if (kind is int and not is_enormous(value)) or (kind is float and isfinite(value)):
            return value
        if kind in WRITE:
            self._spend(16)
            return tagged(kind, WRITE[kind](value))
        if kind in (list, tuple, set, frozenset):
            depth = self._descend(depth)
            items = [self.write(item, depth) for item in value]
            # A record is read back as a dict, which no set can hold: the annotation makes that set.
            as_list = kind is list or (kind is not tuple and any(map(_is_record, items)))
            return items if as_list else tagged(kind, items)
        if kind is dict or kind is frozendict:
            return self._write_dict(value, self._descend(depth))
        return self._write_object(value, depth)

    def _write_dict(self, value: Mapping[Any, Any], depth: int) -> object:
        if type(value) is dict and TAG not in value and set(map(type, value)) <= {str}:
            self._spend(sum(map(len, value)))
            return {key: self.write(item, depth) for key, item in value.items()}
        pairs = [[self.write(key, depth), self.write(item, depth)] for key, item in value.items()]
        return tagged(type(value), pairs)

    def _write_object(self, value: Any, depth: int) -> object:
        """Write only the content: a payload never names a class, so an annotation must."""
        kind = type_of(value)
        if kind in WRITE:
            return tagged(kind, WRITE[kind](value))
        if is_mapped(kind):
            fix = f"{self._name}.id" if self._name and not depth else "its id"
            raise Refusal(
                f"{_verb(depth)} a mapped {kind.__name__} instance, which can't be queued. Pass {fix}."
            )
        if is_model(kind):
            return self._write_model(value, depth)
        if isinstance(value, Enum):
            return self.write(value.value, depth)
        if isinstance(value, PurePath):
            return self.write(str(value), depth)
        if (fields := record_fields(kind)) is not None:
            return self.write({field.name: getattr(value, field.name) for field in fields}, depth)
        builtin = next((base for base in _BUILTINS if isinstance(value, base)), None)
        fix = f"Convert it to a plain {builtin.__name__}" if builtin else "Pass plain data or a dataclass"
        raise Refusal(f"{_verb(depth)} a value of type {kind.__name__}, which can't be queued. {fix}.")

    def _write_model(self, model: Any, depth: int) -> object:
        content = dump_model(model)
        # The text shows at a glance that there is no None, NaN or tag in it, and no great depth.
        with suppress(ValueError):  # a lone surrogate or an enormous int
            text = to_json(content).decode()
            shallow = depth + text.count("{") + text.count("[") <= self._bounds.max_depth
            if shallow and "null" not in text and QUOTED_TAG not in text:
                self._spend(len(text))
                return content
        drop_unset_nones(model, content)
        return content if self.is_plain(content, depth) else self.write(content, depth)

    def _descend(self, depth: int) -> int:
        if depth >= self._bounds.max_depth:
            raise self._bounds.too_deep()
        return depth + 1

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise self._bounds.too_large()


def _verb(depth: int) -> str:
    return "holds" if depth else "is"


def _is_record(written: object) -> bool:
    return type(written) is dict and TAG not in written
