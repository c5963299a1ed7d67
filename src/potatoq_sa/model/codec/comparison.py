"""Compare a value with what a worker would get. `==` alone takes True for 1 and a StrEnum for its text."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from operator import eq
from types import NoneType
from typing import Any
from uuid import UUID

from potatoq_sa.model.codec.bounds import Refusal
from potatoq_sa.model.codec.pydantic_models import is_model
from potatoq_sa.model.codec.records import record_fields, type_of

_EXACT = frozenset({str, int, bool, float, NoneType, bytes, date, datetime, UUID})


def require_same(sent: Any, arrived: Any) -> None:
    if sent is arrived:
        return
    kind: Any = type(arrived)
    is_same = _comparer(kind)
    if kind is not type(sent) and kind is not type_of(sent):
        name = type_of(sent).__name__
        raise Refusal(
            f"is of type {name}, but would arrive as {kind.__name__}. "
            f"Annotate it as {name}, or convert it first."
        )
    if not is_same(sent, arrived):
        raise Refusal(
            f"would not arrive equal: this {kind.__name__} changes on the way. Pass plain data instead."
        )


@lru_cache(maxsize=1024)
def _comparer(kind: Any) -> Callable[[Any, Any], bool]:
    """Where one part of the value differs, the comparer raises, to say which."""
    if kind in (dict, frozendict):
        return _same_dict
    if kind in (list, tuple):
        return _same_sequence
    if kind in (set, frozenset):
        return _same_set
    if kind in (float, Decimal):  # NaN equals nothing, not even itself
        return lambda sent, arrived: str(sent) == str(arrived)
    if (fields := record_fields(kind)) is not None:
        return partial(_same_record, [field.name for field in fields])
    return partial(_same_model, frozenset(kind.model_fields)) if is_model(kind) else eq


def _same_dict(sent: Mapping[Any, Any], arrived: Mapping[Any, Any]) -> bool:
    if len(sent) != len(arrived):
        return False
    keys = list(sent)
    _require_each(range(len(keys)), keys, list(arrived), keys)
    _require_each(range(len(keys)), list(sent.values()), list(arrived.values()), keys)
    return True


def _same_sequence(sent: Sequence[Any], arrived: Sequence[Any]) -> bool:
    if len(sent) != len(arrived):
        return False
    _require_each(range(len(sent)), sent, arrived)
    return True


def _same_set(sent: Set[Any], arrived: Set[Any]) -> bool:
    if len(sent) != len(arrived):
        return False
    twins = {item: item for item in arrived}
    for item in sent:
        if item not in twins and type(item) in map(type, arrived):
            return False
        require_same(item, twins.get(item, next(iter(arrived))))
    return True


def _same_record(names: Sequence[str], sent: object, arrived: object) -> bool:
    ours, theirs = [getattr(sent, name) for name in names], [getattr(arrived, name) for name in names]
    _require_each(range(len(names)), ours, theirs, names)
    return True


def _same_model(names: frozenset[str], sent: Any, arrived: Any) -> bool:
    ours, theirs, given = sent.__dict__, arrived.__dict__, sent.__pydantic_fields_set__
    unset = () if given == names else names - given
    _require_each(names & given if unset else names, ours, theirs)
    if sent.__pydantic_extra__ or arrived.__pydantic_extra__:
        require_same(sent.__pydantic_extra__, arrived.__pydantic_extra__)
    # Pydantic doesn't validate defaults, so the 0 of `x: float = 0` only has to arrive equal.
    if unset and any(ours[name] != theirs[name] for name in unset):
        return False
    return bool(sent.__pydantic_private__ == arrived.__pydantic_private__)


def _require_each(places: Iterable[Any], sent: Any, arrived: Any, labels: Sequence[Any] = ()) -> None:
    for place in places:
        one, other = sent[place], arrived[place]
        if type(one) in _EXACT and type(one) is type(other) and one == other:
            continue
        try:
            require_same(one, other)
        except Refusal as refusal:
            raise refusal.inside(f"[{labels[place] if labels else place!r:.40}]") from None
