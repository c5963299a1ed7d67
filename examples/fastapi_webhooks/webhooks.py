"""Tells each tenant what happens to its orders: in order, at a pace it can take, until it has heard."""

import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Literal

import anyio
import httpx
from fastapi import Body, FastAPI, HTTPException, Path
from potatoq_sa import Limit, Potatoq, Snooze, bind_session
from sqlalchemy import ForeignKey, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}

url = make_url(os.environ.get("DATABASE_URL") or "sqlite:///webhooks.db")
engine = create_async_engine(url.set(drivername=DRIVERS.get(url.drivername, url.drivername)))
Session = bind_session(async_sessionmaker(engine, expire_on_commit=False))

queue = Potatoq("webhooks")
api = FastAPI(title="Orders")
client = httpx.AsyncClient(timeout=10)


class Base(DeclarativeBase):
    pass


class Tenant(Base):
    __tablename__ = "tenants"

    id: Mapped[int] = mapped_column(primary_key=True)
    url: Mapped[str]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    tenant_id: Mapped[int] = mapped_column(ForeignKey("tenants.id"))
    status: Mapped[str] = mapped_column(default="placed")


class Unavailable(Exception):
    """The tenant's server failed in a way that may pass."""


@queue.task(
    name="webhooks.deliver",
    bind=True,
    concurrency=Limit(2, per="tenant_id"),
    rate_limit=Limit("20/s", per="tenant_id"),
    ordered_by="order_id",
    autoretry_for=(httpx.TransportError, Unavailable),
    max_retries=20,
)
async def deliver(self, tenant_id: int, order_id: int, body: dict) -> None:
    async with Session() as session:
        tenant = await session.get_one(Tenant, tenant_id)
    # The id is the same on every attempt, so the receiver can drop a repeat.
    response = await client.post(tenant.url, json=body, headers={"Webhook-Id": self.request.id})
    if response.status_code == 429:
        raise Snooze(retry_after(response.headers.get("Retry-After", "")), pause=True)
    if response.is_server_error or response.status_code == 408:
        raise Unavailable(f"Tenant {tenant_id} answered {response.status_code}.")
    response.raise_for_status()


def retry_after(header: str) -> float:
    """The header gives seconds or a date. Wait from a second to an hour, and 10 s if it is neither."""
    seconds = 10.0
    with suppress(ValueError, TypeError, OverflowError):
        if header.isdecimal():
            seconds = float(header)
        else:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 1), 3600)


Id = Annotated[int, Path(ge=1, lt=2**31)]
Status = Annotated[Literal["paid", "shipped", "delivered"], Body(embed=True)]


@api.post("/tenants/{tenant_id}/orders", status_code=201)
async def place_order(tenant_id: Id):
    async with Session.begin() as session:
        if await session.get(Tenant, tenant_id) is None:
            raise HTTPException(404, "There is no such tenant.")
        session.add(order := Order(tenant_id=tenant_id))
        await session.flush()
        return announce(order)


@api.patch("/orders/{order_id}")
async def change_order(order_id: Id, status: Status):
    async with Session.begin() as session:
        # Jobs keep the order of transactions that didn't overlap, and the lock keeps these apart.
        if (order := await session.get(Order, order_id, with_for_update=True)) is None:
            raise HTTPException(404, "There is no such order.")
        order.status = status
        return announce(order)


def announce(order: Order) -> dict:
    body = {"order_id": order.id, "status": order.status}
    deliver.delay(order.tenant_id, order.id, body)  # held until COMMIT, so there is nothing to await
    return body


async def add_tenants(urls: list[str]) -> None:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with Session.begin() as session:
        session.add_all(tenants := [Tenant(url=url) for url in urls])
    await engine.dispose()
    for tenant in tenants:
        print(f"Tenant {tenant.id} gets its webhooks at {tenant.url}")


if __name__ == "__main__":
    queue.migrate()
    anyio.run(add_tenants, sys.argv[1:])
