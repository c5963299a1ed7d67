"""Transactional tasks over a table of entries."""

import asyncio

from sqlalchemy import text

from potatoq_sa import Potatoq
from tests.apps import note, wait_for_gate

app = Potatoq("ledger")
CREATE = "CREATE TABLE entries (n INTEGER NOT NULL)"
ENTER = text("INSERT INTO entries VALUES (:n)")


@app.task(transactional=True)
def bump(session):
    session.execute(text("UPDATE entries SET n = n + 1"))
    note("bumped")
    wait_for_gate()


@app.task(transactional=True)
def enter(session, n: int):
    session.execute(ENTER, {"n": n})


@app.task(transactional=True)
async def enter_async(session, n: int):
    await session.execute(ENTER, {"n": n})


@app.task
async def plain(n: int):
    note("ran", n=n)
    if n % 97 == 0:
        await asyncio.sleep(0.2)


@app.task(ignore_result=True)
async def quiet(n: int):
    await plain(n)


@app.task
def gated(name):
    note("start", name=name)
    wait_for_gate()
    note("end", name=name)
