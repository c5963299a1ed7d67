"""Each way to send a job and to wait for it, sync and async. Figures are for one job."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any

from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from benchmarks import starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.watching import sql, trial, unfinished, wait_while, warm_up
from potatoq_sa import bind_session, chain, group

_ASYNC_DRIVERS = {"postgresql": "asyncpg", "sqlite": "aiosqlite", "mysql": "aiomysql"}
_ORDER = text("INSERT INTO orders (total) VALUES (42)")
_CALLERS = 50
_FEW = max(trial.jobs // 10, 1)  # for calls that each wait for a commit
_JOB = starts.SPARE


def every_way(ours: ModuleType) -> Sample:
    sql("CREATE TABLE orders (total integer)")
    ours.enqueue_each("noop", starts.SPARE_JOB)  # connects
    sample = _sending(ours) | asyncio.run(_sending_async(ours))
    with Processes(ours.workers("noop")) as workers:
        wait_while(unfinished(ours), workers)
        warm_up(ours, workers)
        return sample | _waiting(ours)


def _sending(ours: ModuleType) -> Sample:
    noop, calls = ours.noop, [(_JOB,)] * trial.jobs

    def with_an_order() -> None:
        with ours.sessions().begin() as session:
            session.execute(_ORDER)
            noop.delay(_JOB)

    return {
        "µs, delay": _each(lambda: noop.delay(_JOB), _FEW),
        "µs, delay with an order": _each(with_an_order, _FEW),
        "µs, publish": _each(lambda: ours.app.publish("order.paid", number=_JOB), _FEW),
        "µs, delay_many": _each(lambda: noop.delay_many(calls)) / trial.jobs,
        "µs, countdown": _each(lambda: noop.delay_many(calls, countdown=0.001)) / trial.jobs,
        "µs, group": _each(lambda: group(noop.s(_JOB) for _ in calls).delay()) / trial.jobs,
        "µs, chain": _each(lambda: chain(noop.si(_JOB) for _ in range(_FEW)).delay()) / _FEW,
    }


async def _sending_async(ours: ModuleType) -> Sample:
    noop, calls, url = ours.noop, [(_JOB,)] * trial.jobs, make_url(trial.sqlalchemy_url)
    backend = url.get_backend_name()
    engine = create_async_engine(url.set(drivername=f"{backend}+{_ASYNC_DRIVERS[backend]}"))
    sessions = async_sessionmaker(engine)
    bind_session(sessions)

    async def with_an_order() -> None:
        async with sessions.begin() as session:
            await session.execute(_ORDER)
            await noop.adelay(_JOB)

    async def together() -> None:
        await asyncio.gather(*(noop.adelay(_JOB) for _ in range(_CALLERS)))

    try:
        return {
            "µs, adelay": await _each_async(lambda: noop.adelay(_JOB), _FEW),
            "µs, adelay with an order": await _each_async(with_an_order, _FEW),
            f"µs, adelay, {_CALLERS} at once": await _each_async(together, _FEW // _CALLERS + 1) / _CALLERS,
            "µs, adelay_many": await _each_async(lambda: noop.adelay_many(calls)) / trial.jobs,
        }
    finally:
        await engine.dispose()


def _waiting(ours: ModuleType) -> Sample:
    noop = ours.noop

    async def round_trip() -> None:
        await (await noop.adelay(_JOB)).aget()

    async def all_of(results: list[Any]) -> None:
        await asyncio.gather(*(result.aget() for result in results))

    ids = [result.id for result in noop.delay_many([(_JOB,)] * _FEW)]
    all_at_once = _each(lambda: asyncio.run(all_of([*map(noop.AsyncResult, ids)]))) / _FEW
    return {
        "µs, delay and get": _each(lambda: noop.delay(_JOB).get(), 30),
        "µs, adelay and aget": asyncio.run(_each_async(round_trip, 30)),
        "µs, aget, all at once": all_at_once,
        "µs, get when finished": _each(lambda: [noop.AsyncResult(id).get() for id in ids]) / _FEW,
        "µs, state": _each(lambda: [noop.AsyncResult(id).state for id in ids]) / _FEW,
    }


def _each(work: Callable[[], object], times: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    return 1e6 * (time.perf_counter() - began) / times


async def _each_async(work: Callable[[], Awaitable[object]], times: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(times):
        await work()
    return 1e6 * (time.perf_counter() - began) / times
