"""What a worker and the store say to each other about ready jobs."""

from datetime import datetime
from typing import NamedTuple

from potatoq_sa.model.job import Job, Stream

MAX_CLAIM_BYTES = 2 * 2**20
"""A claim stops growing once its payloads pass this size."""


class Position(NamedTuple):
    """A place in a stream, which is ordered by due time and then by insertion."""

    run_at: datetime
    seq: int


class Head(NamedTuple):
    """The first job of a stream."""

    stream: Stream
    position: Position
    wait: float  # seconds until it is due; negative by its lag


class Claimant(NamedTuple):
    worker: int
    claim: int  # new for each batch; every write that ends an attempt must name it


class Order(NamedTuple):
    """Asks for up to `size` due jobs of a stream, from `start` on."""

    stream: Stream
    size: int
    start: Position


class Delivery(NamedTuple):
    """What one order got."""

    jobs: list[Job]
    reached: Position  # no later than the last job taken


class Receipt(NamedTuple):
    """What one claim got. A stream that yielded nothing is left out."""

    deliveries: dict[Stream, Delivery]
    cut_short: bool  # by `MAX_CLAIM_BYTES`, so a small delivery doesn't mean an empty stream
