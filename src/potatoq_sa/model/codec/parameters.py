"""Match the arguments of a call to a task's parameters and their annotations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from inspect import Parameter, Signature
from types import NoneType
from typing import Any, NamedTuple

from potatoq_sa.model.codec.annotations import namespace_of, outline_of, resolve, signature_of
from potatoq_sa.model.codec.bounds import Refusal
from potatoq_sa.model.codec.readers import ANYTHING, Reader, either, reader_for

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_UNKNOWN = Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


class Slot(NamedTuple):
    """Where one argument of a call lands."""

    name: str
    reader: Reader


class Parameters:
    def __init__(self, function: Callable[..., Any] | None, skip: int) -> None:
        self._function = function
        self._signature = _UNKNOWN if function is None else outline_of(function)
        declared = list(self._signature.parameters.values())
        self._positional = [parameter.name for parameter in declared if parameter.kind in _POSITIONAL]
        self._skip = skip
        self._own = {p.name: p for p in declared if p.name not in self._positional[:skip]}
        self._rest = {p.kind: p.name for p in declared if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        self.names = () if function is None else tuple(self._own)
        self.slots = lru_cache(maxsize=256)(self._slots)

    @cached_property
    def _annotated(self) -> Signature:
        return _UNKNOWN if self._function is None else signature_of(self._function)

    @cached_property
    def result(self) -> Reader:
        return self._reader(self._annotated.return_annotation)

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument of a call that fits, with defaults applied."""
        bound = self._signature.bind(*[None] * self._skip, *args, **kwargs)
        bound.apply_defaults()
        return {**kwargs, **bound.arguments}

    def _slots(self, count: int, keywords: Iterable[str]) -> list[Slot]:
        """A slot for each of `count` positional arguments, then for each keyword."""
        try:
            self.by_name([None] * count, dict.fromkeys(keywords))
        except TypeError as error:
            raise Refusal(f"doesn't fit the task's parameters ({', '.join(self.names)}): {error}.") from None
        slots = [Slot(name, self._readers[name]) for name in self._positional[self._skip :][:count]]
        for index in range(count - len(slots)):
            rest = self._rest[Parameter.VAR_POSITIONAL]
            slots.append(Slot(f"{rest}[{index}]", self._readers[rest]))
        for name in keywords:
            kind = self._own[name].kind if name in self._own else None
            declared = kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
            slots.append(Slot(name, self._readers[name if declared else self._rest[Parameter.VAR_KEYWORD]]))
        return slots

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        readers = {}
        for name, parameter in self._own.items():
            reader = self._reader(self._annotated.parameters[name].annotation)
            implicitly_optional = parameter.default is None and NoneType not in reader.passes
            readers[name] = either([reader, reader_for(NoneType)]) if implicitly_optional else reader
        return readers

    def _reader(self, annotation: object) -> Reader:
        if self._function is None:
            return ANYTHING
        return reader_for(resolve(annotation, namespace_of(self._function)))
