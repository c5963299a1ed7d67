"""Compare a value with what a worker would get. `==` alone takes True for 1 and a StrEnum for its text."""

from decimal import Decimal
from typing import Any

from potatoq_sa.model.codec.bounds import Refusal
from potatoq_sa.model.codec.records import is_pydantic_model, record_fields


def require_same(sent: Any, arrived: Any) -> None:
    if sent is arrived:
        return
    kind = type(sent)
    if kind is not type(arrived):
        raise Refusal(
            f"is of type {kind.__name__}, but would arrive as {type(arrived).__name__}. "
            f"Annotate it as {kind.__name__}, or convert it first."
        )
    if kind in (list, tuple, dict, set, frozenset) and len(sent) != len(arrived):
        raise _changed(kind)
    if kind is dict:
        for (key, item), (arrived_key, arrived_item) in zip(sent.items(), arrived.items(), strict=True):
            _require_same_at(key, key, arrived_key)
            _require_same_at(key, item, arrived_item)
    elif kind is list or kind is tuple:
        for index, item in enumerate(sent):
            _require_same_at(index, item, arrived[index])
    elif kind is set or kind is frozenset:
        twins = {item: item for item in arrived}
        for item in sent:
            if item not in twins and type(item) in map(type, arrived):
                raise _changed(kind)
            require_same(item, twins.get(item, next(iter(arrived))))
    elif kind is float or kind is Decimal:
        if str(sent) != str(arrived):  # NaN equals nothing, not even itself
            raise _changed(kind)
    elif (fields := record_fields(kind)) is not None:
        for name, _ in fields:
            _require_same_at(name, getattr(sent, name), getattr(arrived, name))
    elif sent != arrived:
        if is_pydantic_model(kind):
            for name, item in sent:
                _require_same_at(name, item, getattr(arrived, name, None))
        raise _changed(kind)


def _require_same_at(place: object, sent: Any, arrived: Any) -> None:
    try:
        require_same(sent, arrived)
    except Refusal as refusal:
        raise refusal.inside(f"[{place!r:.40}]") from None


def _changed(kind: type) -> Refusal:
    return Refusal(
        f"would not arrive equal: this {kind.__name__} changes on the way. Pass plain data instead."
    )
