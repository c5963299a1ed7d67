"""Arguments and results as JSON text. A value arrives equal and of the same type, or it is refused.

`wire` writes a value without looking at annotations, and tags what JSON has no word for. `readers`
rebuild what an annotation describes. `values` proves, before anything is queued, that the two agree.
"""

from potatoq_sa.model.codec.bounds import Bounds
from potatoq_sa.model.codec.calls import Codec
from potatoq_sa.model.codec.values import decode_value, encode_value

__all__ = ["Bounds", "Codec", "decode_value", "encode_value"]
