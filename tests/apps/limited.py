"""Limited tasks that note each start and end."""

import asyncio

from potatoq_sa import Limit, Potatoq
from tests.apps import note

app = Potatoq("limited")
stripe = Limit(3, name="stripe")


async def noted(seconds, **facts):
    note("start", **facts)
    await asyncio.sleep(seconds)
    note("end", **facts)


@app.task(concurrency=Limit(2, per="tenant"), rate_limit="40/s", ordered_by="order")
async def deliver(tenant: int, order: int, step: int):
    await noted(0.05, kind="deliver", key=tenant, order=order, step=step)


@app.task(concurrency=stripe)
async def charge(n: int):
    await noted(0.05, kind="stripe", key="stripe", order=f"charge {n}", step=0)


@app.task(concurrency=stripe)
def refund(n: int):
    asyncio.run(noted(0.05, kind="stripe", key="stripe", order=f"refund {n}", step=0))
