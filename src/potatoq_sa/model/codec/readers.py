"""From an annotation, a function that checks untagged JSON and builds what the annotation describes."""

import sys
from collections import abc
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from itertools import repeat
from pathlib import PurePath
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, TypeVar, Union, get_args, get_origin
from uuid import UUID

import msgspec

from potatoq_sa.model.codec.annotations import field_annotations, resolve
from potatoq_sa.model.codec.bounds import Refusal
from potatoq_sa.model.codec.pydantic_models import is_model, read_model, validation_summary
from potatoq_sa.model.codec.records import is_mapped, record_fields


class Reader(NamedTuple):
    label: str
    build: Callable[[Any], Any]  # raises Refusal, or returns NotImplemented for a value of the wrong kind
    passes: frozenset[type] = frozenset()  # every value of these types is right as it is

    def read(self, value: Any) -> Any:
        if type(value) in self.passes:
            return value
        try:
            built = self.build(value)
        except Refusal, RecursionError:
            raise
        except Exception as error:  # a constructor or validator said no
            reason = validation_summary(error) or f"{error!s:.200}"
            raise Refusal(f"is not a valid {self.label}: {reason}") from error
        if built is NotImplemented:
            found = "None" if value is None else f"of type {type(value).__name__}"
            raise Refusal(f"is {found}, but is annotated {self.label}. {self._advice(value)}")
        return built

    def _advice(self, value: object) -> str:
        if value is None and self.label in ("int", "UUID", "str"):
            return "If it is the id of a new row, call session.flush() first."
        return "Change the value or the annotation."


ANYTHING = Reader("Any", lambda value: value, frozenset({NoneType, bool, int, float, str, list, dict}))

_SCALARS: dict[Any, set[type]] = {
    NoneType: {NoneType},
    bool: {bool},
    int: {int, bool},
    float: {float, int, bool},
    str: {str},
}
_TEXTUAL = (datetime, date, time, timedelta, UUID, Decimal, bytes, bytearray)
_ARRAYS = (list, tuple, set, frozenset)
# What each annotation accepts unchanged. Any other array becomes the first of them.
_COLLECTIONS: dict[Any, tuple[type, ...]] = {
    list: (list,),
    tuple: (tuple,),
    set: (set,),
    frozenset: (frozenset,),
    abc.MutableSequence: (list, bytearray),
    abc.MutableSet: (set,),
    abc.Set: (set, frozenset),
    abc.Sequence: (list, tuple, str, bytes),
    abc.Collection: (*_ARRAYS, dict, frozendict, str, bytes),
    abc.Iterable: (*_ARRAYS, dict, frozendict, str, bytes),
}
_MAPPINGS: dict[Any, tuple[type, ...]] = {
    dict: (dict,),
    frozendict: (frozendict,),
    abc.MutableMapping: (dict,),
    abc.Mapping: (dict, frozendict),
}


def reader_for(hint: Any) -> Reader:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        return reader_for(arguments[0])
    if origin is Union:
        return either([reader_for(member) for member in arguments])
    if origin is Literal:
        return Reader(" | ".join(map(repr, arguments)), partial(_read_literal, arguments))
    if hasattr(hint, "__supertype__"):
        return reader_for(hint.__supertype__)
    if isinstance(origin, TypeAliasType):
        return _alias(origin, arguments)
    if not isinstance(origin, type) or is_mapped(origin):
        return ANYTHING
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _fixed_tuple([reader_for(argument) for argument in arguments])
    if origin in _COLLECTIONS:
        return _collection(origin, reader_for(arguments[0]) if arguments else ANYTHING)
    if origin in _MAPPINGS:
        return _mapping(_MAPPINGS[origin], *map(reader_for, arguments if len(arguments) == 2 else (Any, Any)))
    return _instance(origin, arguments)


def either(members: list[Reader]) -> Reader:
    if ANYTHING in members:
        return ANYTHING

    def build(value: Any) -> Any:
        built, refusals = [], []
        for member in members:
            try:
                built.append(member.read(value))
            except Refusal as refusal:
                refusals.append(refusal)
        if built:
            # Under `UUID | str`, text stays text: a UUID would have come tagged.
            return next((one for one in built if type(one) is type(value)), built[0])
        if detailed := [refusal for refusal in refusals if refusal.path or refusal.__cause__]:
            raise detailed[0]
        return NotImplemented

    passes = frozenset(kind for member in members for kind in member.passes)
    return Reader(" | ".join(member.label for member in members), build, passes)


def _instance(cls: Any, arguments: tuple[Any, ...]) -> Reader:
    label = "None" if cls is NoneType else cls.__name__
    if cls in _SCALARS:
        return Reader(label, lambda value: NotImplemented, frozenset(_SCALARS[cls]))
    if cls in _TEXTUAL:
        return Reader(label, partial(_read_textual, cls), frozenset({cls}))
    if issubclass(cls, Enum | PurePath):
        return Reader(label, cls)
    if is_model(cls):
        return Reader(label, partial(read_model, cls))
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
        return Reader(label, partial(_read_typed_dict, _field_readers(cls, arguments)))
    if record_fields(cls) is not None:
        return Reader(label, partial(_read_record, cls, _field_readers(cls, arguments)))
    return ANYTHING


def _alias(alias: Any, arguments: tuple[Any, ...]) -> Reader:
    @cache  # on first use, since an alias may refer to itself
    def target() -> Reader:
        try:
            hint = resolve(alias.__value__, vars(sys.modules[alias.__module__]))
        except NameError, KeyError:
            return ANYTHING
        return reader_for(_specialised(hint, dict(zip(alias.__type_params__, arguments, strict=False))))

    return Reader(alias.__name__, lambda value: target().read(value))


def _field_readers(cls: type, arguments: tuple[Any, ...]) -> Callable[[], dict[str, Reader]]:
    @cache  # on first use, since a class may refer to itself
    def readers() -> dict[str, Reader]:
        variables = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        hints = field_annotations(cls)
        return {name: reader_for(_specialised(hint, variables)) for name, hint in hints.items()}

    return readers


def _specialised(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, Any)
    if variables and get_origin(hint) and (unfilled := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(variable, Any) for variable in unfilled)]
    return hint


def _collection(origin: type, item: Reader) -> Reader:
    kinds = _COLLECTIONS[origin]

    def build(value: Any) -> Any:
        kind = type(value)
        if kind not in _ARRAYS:
            return value if kind in kinds else NotImplemented
        if item is not ANYTHING and not item.passes.issuperset(map(type, value)):
            value = _read_each(repeat(item), value, range(len(value)))
        wanted = kind if kind in kinds else kinds[0]
        return value if type(value) is wanted else wanted(value)

    return Reader(origin.__name__ if item is ANYTHING else f"{origin.__name__}[{item.label}]", build)


def _fixed_tuple(items: list[Reader]) -> Reader:
    def build(value: Any) -> Any:
        if type(value) not in (list, tuple):
            return NotImplemented
        if len(value) != len(items):
            raise ValueError(f"its length is {len(value)}.")
        return tuple(_read_each(items, value, range(len(value))))

    return Reader(f"tuple[{', '.join(item.label for item in items)}]", build)


def _mapping(kinds: tuple[type, ...], key: Reader, item: Reader) -> Reader:
    def read_key(name: Any) -> Any:
        try:
            return key.read(name)
        except Refusal as refusal:
            try:  # plain JSON can only write the key 7 as "7"
                return key.read(msgspec.json.decode(name))
            except Refusal, TypeError, msgspec.DecodeError:
                raise Refusal(f"has a key that {refusal}") from refusal

    def build(value: Any) -> Any:
        if type(value) not in (dict, frozendict):
            return NotImplemented
        wanted = type(value) if type(value) in kinds else kinds[0]
        keys_pass = key is ANYTHING or key.passes.issuperset(map(type, value))
        if keys_pass and (item is ANYTHING or item.passes.issuperset(map(type, value.values()))):
            return value if type(value) is wanted else wanted(value)
        return wanted(zip(map(read_key, value), _read_each(repeat(item), value.values(), value), strict=True))

    return Reader(f"{kinds[0].__name__}[{key.label}, {item.label}]", build)


def _read_each(readers: Iterable[Reader], values: Iterable[Any], places: Iterable[Any]) -> list[Any]:
    built = []
    for reader, value, place in zip(readers, values, places, strict=False):
        try:
            built.append(value if type(value) in reader.passes else reader.read(value))
        except Refusal as refusal:
            raise refusal.inside(f"[{place!r:.40}]") from refusal.__cause__
    return built


def _read_literal(choices: tuple[Any, ...], value: Any) -> Any:
    for choice in choices:
        content = choice.value if isinstance(choice, Enum) else choice
        if type(content) is type(value) and content == value:
            return choice
    raise ValueError("it is none of these.")


def _read_textual(cls: type, value: Any) -> Any:
    if isinstance(value, cls) or (cls is bytes and type(value) is bytearray):
        return value
    if cls is Decimal and type(value) in (int, float):
        number = Decimal(repr(value))
        if type(value) is float and len(number.normalize().as_tuple().digits) > sys.float_info.dig:
            raise ValueError("a JSON number this long may have been rounded. Write it as a string.")
        return number
    return msgspec.convert(value, cls) if type(value) is str else NotImplemented


def _read_typed_dict(readers: Callable[[], dict[str, Reader]], value: Any) -> Any:
    if type(value) is not dict:
        return NotImplemented
    items = _read_each(map(readers().get, value, repeat(ANYTHING)), value.values(), value)
    return dict(zip(value, items, strict=True))


def _read_record(cls: Any, readers: Callable[[], dict[str, Reader]], value: Any) -> Any:
    keywords = dict(record_fields(cls) or ())
    if issubclass(cls, tuple) and type(value) in (list, tuple) and len(value) <= len(keywords):
        value = dict(zip(keywords, value, strict=False))
    if type(value) is not dict:
        return NotImplemented
    if unknown := [name for name in value if name not in keywords]:
        raise ValueError(f"that class has no field {unknown[0]!r:.40}.")
    content = _read_typed_dict(readers, value)
    record = cls(**{keyword: item for name, item in content.items() if (keyword := keywords[name])})
    for name, item in content.items():
        if not keywords[name]:
            object.__setattr__(record, name, item)
    return record
