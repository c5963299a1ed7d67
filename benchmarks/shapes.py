"""Jobs that are less plain than a no-op. The scenario's name says which kind, for every contender alike."""

import asyncio
import base64
import random
from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel

from benchmarks import starts
from benchmarks.trial import current

SHAPE = current().scenario.removeprefix("shape-")
QUEUES = [f"queue{number}" for number in range(200 if SHAPE == "queues" else 1)]

# Random, so that the database can't compress it away.
_SIZE = {"10kb": 10_000, "1mb": 1_000_000}.get(SHAPE, 0)
TEXT = base64.b64encode(random.Random(0).randbytes(_SIZE)).decode()[:_SIZE]
BATCH = 10 if SHAPE == "1mb" else 1000


class Line(BaseModel):
    sku: str
    price: Decimal


class Order(BaseModel):
    number: int
    placed_at: datetime
    lines: list[Line]


def order(number: int) -> Order:
    lines = [Line(sku=f"sku-{n}", price=Decimal("8.50")) for n in range(3)]
    return Order(number=number, placed_at=datetime(2027, 1, 1, tzinfo=UTC), lines=lines)


def queue(number: int) -> str:
    return QUEUES[number % len(QUEUES)]


def priority(number: int) -> int:
    return number % 10 if SHAPE == "priorities" else 0


async def work(number: int) -> None:
    starts.record(number)
    if SHAPE == "mixed":
        await asyncio.sleep(0.001 if number % 100 else 5)
    elif SHAPE == "failing" and number % 2:
        raise ValueError(number)
