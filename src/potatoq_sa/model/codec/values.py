"""One value to JSON and back. Encoding rehearses the decoding, so a worker meets no surprise."""

from typing import Any

import msgspec

from potatoq_sa.model.codec.bounds import DEFAULT_BOUNDS, Bounds, Refusal
from potatoq_sa.model.codec.comparison import require_same
from potatoq_sa.model.codec.readers import ANYTHING, Reader
from potatoq_sa.model.codec.tags import QUOTED_TAG, untag
from potatoq_sa.model.codec.wire import Writer, to_json
from potatoq_sa.model.exceptions import EncodeError, MalformedPayload

_from_json = msgspec.json.Decoder().decode


def encode_as(reader: Reader, value: object, what: str, bounds: Bounds, name: str = "") -> bytes:
    """`what` begins the error's sentence, and `name` is the variable that its advice speaks of."""
    try:
        return _rehearse(reader, value, bounds, name)
    except Refusal as refusal:
        raise EncodeError(refusal.about(what)) from refusal.__cause__
    except RecursionError:
        raise EncodeError(bounds.too_deep().about(what)) from None
    except MalformedPayload:
        raise EncodeError(
            f"{what} has a key or set member that can't be rebuilt. Use a list instead."
        ) from None
    except UnicodeEncodeError:
        raise EncodeError(f"{what} holds a lone surrogate, which is not valid text. Pass bytes.") from None
    except Exception as error:  # from the value's own serializer, property or __eq__
        raise EncodeError(f"{what} can't be queued: {type(error).__name__}: {error}") from error


def _rehearse(reader: Reader, value: object, bounds: Bounds, name: str) -> bytes:
    writer = Writer(bounds, name)
    plain = type(value) in ANYTHING.passes and writer.is_plain(value)
    data = to_json(value if plain else writer.write(value))
    if len(data) > bounds.max_bytes:
        raise bounds.too_large()
    require_same(value, reader.read(value if plain else decode_value(data.decode())))
    return data


def encode_value(value: object, what: str) -> str:
    """Encode a value that has no annotation. `what` names it in an error."""
    return encode_as(ANYTHING, value, what, DEFAULT_BOUNDS).decode()


def decode_value(text: str) -> Any:
    try:
        tree = _from_json(text)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise MalformedPayload(f"A stored value is not valid JSON: {error}") from None
    return untag_stored(tree) if QUOTED_TAG in text else tree


def untag_stored(tree: Any) -> Any:
    try:
        return untag(tree)
    except Exception as error:  # each kind's constructor has errors of its own
        raise MalformedPayload(f"A stored value has a broken type tag: {error!r:.200}") from None
