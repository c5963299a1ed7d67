"""Compare a value with what a worker would get. `==` alone takes True for 1 and a StrEnum for its text."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from potatoq_sa.model.codec.bounds import Refusal
from potatoq_sa.model.codec.pydantic_models import is_model
from potatoq_sa.model.codec.records import record_fields, type_of

_EXACT = frozenset({str, int, bool, float, type(None)})


def require_same(sent: Any, arrived: Any) -> None:
    if sent is arrived:
        return
    kind = type_of(sent)
    if kind is not type(arrived):
        raise Refusal(
            f"is of type {kind.__name__}, but would arrive as {type(arrived).__name__}. "
            f"Annotate it as {kind.__name__}, or convert it first."
        )
    if kind in (list, tuple, dict, set, frozenset) and len(sent) != len(arrived):
        raise _changed(kind)
    if kind is dict:
        _require_each(sent, sent, arrived)
        _require_each(sent, sent.values(), arrived.values())
    elif kind is list or kind is tuple:
        _require_each(range(len(sent)), sent, arrived)
    elif kind is set or kind is frozenset:
        twins = {item: item for item in arrived}
        for item in sent:
            if item not in twins and type(item) in map(type, arrived):
                raise _changed(kind)
            require_same(item, twins.get(item, next(iter(arrived))))
    elif kind is float or kind is Decimal:
        if str(sent) != str(arrived):  # NaN equals nothing, not even itself
            raise _changed(kind)
    elif (fields := record_fields(type_of(sent))) is not None:
        _require_fields([field.name for field in fields], sent, arrived)
    elif is_model(kind):
        # Pydantic doesn't validate defaults, so the 0 of `x: float = 0` only has to arrive equal.
        _require_fields([name for name in vars(sent) if name in sent.model_fields_set], sent, arrived)
        require_same(sent.model_extra, arrived.model_extra)
        if sent != arrived:
            raise _changed(kind)
    elif sent != arrived:
        raise _changed(kind)


def _require_fields(names: list[str], sent: object, arrived: object) -> None:
    _require_each(names, [getattr(sent, name) for name in names], [getattr(arrived, name) for name in names])


def _require_each(places: Iterable[object], sent: Iterable[Any], arrived: Iterable[Any]) -> None:
    for place, one, other in zip(places, sent, arrived, strict=True):
        if type(one) in _EXACT and type(one) is type(other) and one == other:
            continue
        try:
            require_same(one, other)
        except Refusal as refusal:
            raise refusal.inside(f"[{place!r:.40}]") from None


def _changed(kind: type) -> Refusal:
    return Refusal(
        f"would not arrive equal: this {kind.__name__} changes on the way. Pass plain data instead."
    )
