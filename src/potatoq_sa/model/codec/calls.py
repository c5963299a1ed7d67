"""A task's calls and results, to and from the text that is stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, NoReturn
from uuid import UUID

import msgspec

from potatoq_sa.model.codec.bounds import DEFAULT_BOUNDS, Bounds, Refusal
from potatoq_sa.model.codec.keys import canonical
from potatoq_sa.model.codec.parameters import Parameters, Slot
from potatoq_sa.model.codec.tags import QUOTED_TAG, WRITE, tagged
from potatoq_sa.model.codec.values import decode_value, encode_as, untag_stored
from potatoq_sa.model.codec.wire import MAX_DIGITS, is_enormous, to_json
from potatoq_sa.model.exceptions import EncodeError, MalformedPayload, UnknownArguments

_SCALARS = frozenset({NoneType, bool, int, float, str})
# Every value of these types arrives equal. A time may not, since that depends on its zone's class.
_TAGGED = frozenset({UUID, Decimal, date, timedelta})
_SURE = _SCALARS | _TAGGED
_MAX_SHAPES = 1024
_EXAMPLE = '{"args": [...], "kwargs": {...}}'

# The keywords of a call, if it has any, then the type of each argument.
Shape = tuple[Any, ...]


class _Call(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}


_parse_call = msgspec.json.Decoder(_Call).decode


def _shape(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Shape:
    return (tuple(kwargs), *map(type, args), *map(type, kwargs.values()))


class Codec:
    """Encodes for one task. `skip` counts the leading parameters that the worker supplies.

    Most calls are a few scalars. Once a shape of call has proved to need no checks, the next one of
    that shape costs a single msgspec call.
    """

    def __init__(
        self,
        task_name: str,
        function: Callable[..., Any] | None,
        *,
        skip: int = 0,
        bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        self._task_name = task_name
        self._parameters = Parameters(function, skip)
        self._bounds = bounds
        self._small = min(bounds.max_bytes, MAX_DIGITS)
        self._proven: dict[Shape, set[type]] = {}  # each with the types in it
        self._read_as_is: set[Shape] = set()
        self.parameters: tuple[str, ...] = self._parameters.names

    def encode_call(self, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> str:
        if type(args) is not tuple or type(kwargs) is not dict:
            args, kwargs = self._normalised(args, kwargs)
        shape = _shape(args, kwargs) if kwargs else (*map(type, args),)
        kinds = self._proven.get(shape)
        if kinds is not None:
            try:
                data = to_json(_Call(args, kwargs) if kinds <= _SCALARS else _with_tags(args, kwargs))
            except ValueError:
                pass  # a lone surrogate or an enormous int, which the full path deals with
            else:
                fits = len(data) <= self._small or self._fits(len(data), [*args, *kwargs.values()])
                # msgspec writes NaN and the infinities as null.
                if fits and not (float in kinds and b"null" in data):
                    return data.decode()
        slots = self._slots_for_encoding(len(args), kwargs)
        payload = self._encode(slots, args, kwargs)
        values = [*args, *kwargs.values()]
        kinds = set(map(type, values))
        if kinds <= _SURE and _all_pass(slots, values) and len(self._proven) < _MAX_SHAPES:
            self._proven[shape] = kinds
        return payload

    def _fits(self, size: int, values: list[Any]) -> bool:
        return size <= self._bounds.max_bytes and not any(map(is_enormous, values))

    def encode_calls(self, calls: Iterable[Sequence[Any]]) -> list[str]:
        encode = self.encode_call
        no_keywords: dict[str, Any] = {}
        payloads: list[str] = []
        try:
            for args in calls:
                payloads.append(encode(args, no_keywords) if args is not None else self._refuse_args(args))
        except EncodeError as error:
            raise EncodeError(f"{error} (This is the call at index {len(payloads)}.)") from error.__cause__
        return payloads

    def encode_partial(self, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> str:
        """Encode a workflow step, whose first argument will be the result of the step before."""
        args, kwargs = self._normalised(args, kwargs)
        slots = self._slots_for_encoding(len(args) + 1, kwargs, "the call, with the previous result first,")
        return self._encode(slots[1:], args, kwargs)

    def decode_call(self, payload: str, first: str | None = None) -> tuple[Sequence[Any], dict[str, Any]]:
        """`first` is an encoded result to put before the stored arguments."""
        try:
            call = _parse_call(payload)
        except (ValueError, TypeError, msgspec.DecodeError, RecursionError) as error:
            raise MalformedPayload(
                f"{self._task_name}: the payload is not JSON like {_EXAMPLE}: {error}"
            ) from None
        args, kwargs = call.args, call.kwargs
        if QUOTED_TAG in payload:
            args = tuple(map(untag_stored, args))
            kwargs = {name: untag_stored(value) for name, value in kwargs.items()}
        if first is not None:
            args = (decode_value(first), *args)
        shape = _shape(args, kwargs) if kwargs else (*map(type, args),)
        if shape in self._read_as_is:
            return args, kwargs
        return self._read(shape, args, kwargs)

    def encode_result(self, value: object) -> str:
        reader = self._parameters.result
        if value is None and NoneType in reader.passes:
            return "null"
        return encode_as(reader, value, f"{self._task_name}: the return value", self._bounds).decode()

    def decode_result(self, text: str) -> Any:
        """A result that an earlier version stored, and that no longer fits, is given as plain data."""
        value = decode_value(text)
        try:
            return self._parameters.result.read(value)
        except Refusal:
            return value

    def key_values(self, payload: str, first: str | None, names: Sequence[str]) -> list[str]:
        """The named arguments as text that is the same however the call was written."""
        arguments = self._parameters.by_name(*self.decode_call(payload, first))
        try:
            return [canonical(arguments.get(name)) for name in names]
        except RecursionError:
            raise MalformedPayload(f"{self._task_name}: the payload is nested too deeply.") from None

    def _normalised(self, args: object, kwargs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not isinstance(args, tuple | list | None):
            self._refuse_args(args)
        if not isinstance(kwargs, Mapping | None):
            raise EncodeError(f"{self._task_name}: kwargs must be a dict, not {type(kwargs).__name__}.")
        return tuple(args or ()), dict(kwargs or {})

    def _refuse_args(self, args: object) -> NoReturn:
        raise EncodeError(
            f"{self._task_name}: the arguments of a call must be a tuple or a list, not "
            f"{type(args).__name__}. Write a single argument as (value,)."
        )

    def _slots_for_encoding(self, count: int, keywords: Iterable[str], what: str = "the call") -> list[Slot]:
        try:
            return self._parameters.slots(count, tuple(keywords))
        except Refusal as refusal:
            raise EncodeError(refusal.about(f"{self._task_name}: {what}")) from None

    def _encode(self, slots: list[Slot], args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        parts: list[msgspec.Raw] = []
        size = 0
        for (name, reader), value in zip(slots, [*args, *kwargs.values()], strict=True):
            parts.append(msgspec.Raw(encode_as(reader, value, self._argument(name), self._bounds, name)))
            size += len(parts[-1])
            if size > self._bounds.max_bytes:
                break
        keywords = kwargs and dict(zip(map(str.__str__, kwargs), parts[len(args) :], strict=False))
        try:
            data = to_json(_Call(tuple(parts[: len(args)]), keywords))
        except UnicodeEncodeError:
            raise EncodeError(f"{self._task_name}: a keyword holds a lone surrogate. Rename it.") from None
        if parts and len(data) > self._bounds.max_bytes:
            largest = slots[max(range(len(parts)), key=lambda index: len(parts[index]))]
            raise EncodeError(self._bounds.too_large().about(self._argument(largest.name)))
        return data.decode()

    def _read(
        self, shape: Shape, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        values = [*args, *kwargs.values()]
        built = []
        name = None
        try:
            slots = self._parameters.slots(len(args), tuple(kwargs))
            for slot, value in zip(slots, values, strict=True):
                name = slot.name
                built.append(slot.reader.read(value))
        except Refusal as refusal:
            subject = f"{self._task_name}: the call" if name is None else self._argument(name)
            raise UnknownArguments(refusal.about(subject)) from refusal.__cause__
        except RecursionError:
            raise MalformedPayload(f"{self._task_name}: the payload is nested too deeply.") from None
        if _all_pass(slots, values) and len(self._read_as_is) < _MAX_SHAPES:
            self._read_as_is.add(shape)
        return tuple(built[: len(args)]), dict(zip(kwargs, built[len(args) :], strict=True))

    def _argument(self, name: str) -> str:
        return f"{self._task_name}: argument {name!r}"


def _all_pass(slots: list[Slot], values: list[Any]) -> bool:
    return all(type(value) in slot.reader.passes for slot, value in zip(slots, values, strict=True))


def _with_tags(args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Call:
    return _Call((*map(_tag, args),), {name: _tag(value) for name, value in kwargs.items()})


def _tag(value: object) -> object:
    kind = type(value)
    return tagged(kind, WRITE[kind](value)) if kind in _TAGGED else value
