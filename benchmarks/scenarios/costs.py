"""What the library costs when it is doing little or nothing."""

import asyncio
import os
import socket
import time
from statistics import mean, median
from types import ModuleType

import uvloop
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks import slow_http, starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS, fill
from benchmarks.watching import engine, seconds_to_finish, sql, trial, unfinished, wait_for_starts, warm_up


class _Model(DeclarativeBase):
    pass


class _Product(_Model):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)


def request(ours: ModuleType, bound: bool) -> Sample:
    _Model.metadata.create_all(engine())
    sql("INSERT INTO products SELECT generate_series(1, 5)")
    sessions, durations = ours.sessions(bound), []
    for _ in range(trial.scaled(2000)):
        began = time.monotonic()
        with sessions() as session:
            for key in range(1, 6):
                session.scalars(select(_Product).where(_Product.id == key)).one()
            session.commit()
        durations.append(time.monotonic() - began)
    return {"µs a request": median(durations) * 1e6}


def idle(ours: ModuleType) -> Sample:
    sql("CREATE EXTENSION pg_stat_statements")
    seconds = trial.seconds(10)
    with Processes(ours.workers("noop")) as workers:
        warm_up(ours, workers)
        time.sleep(trial.seconds(2))  # polling slows down after the last job
        sql("SELECT pg_stat_statements_reset()")
        before = workers.cpu_seconds()
        time.sleep(seconds)
        busy = workers.cpu_seconds() - before
        total = (
            "SELECT coalesce(sum({}), 0)::float FROM pg_stat_statements WHERE query !~ 'pg_stat_statements'"
        )
        return {
            "% of a core, all processes": 100 * busy / seconds,
            "statements a second": sql(total.format("calls")) / seconds,
            "ms in the database a second": sql(total.format("total_exec_time")) / seconds,
            "MB, largest process": workers.largest_megabytes(),
        }


def rate_limit(ours: ModuleType) -> Sample:
    fill(ours, "rated")
    with Processes(ours.workers("rated")) as workers:
        wait_for_starts(NUMBERS, workers)
    times = sorted(starts.of(NUMBERS))
    windows = [late - early for early, late in zip(times, times[ours.RATE :], strict=False)]
    return {"% of the limit": 100 / mean(windows)}


def http(ours: ModuleType, queued: bool) -> Sample:
    """A call is recorded when it ends, so the clock starts one reply's wait before the first record."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        os.environ[slow_http.URL_VARIABLE] = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        with Processes([["-m", slow_http.__name__, str(listener.fileno())]], pass_fds=[listener.fileno()]):
            seconds = _call_as_jobs(ours) if queued else uvloop.run(_call_directly(ours.SLOTS))
    return {"calls/s": trial.jobs / (seconds + slow_http.WAIT)}


def _call_as_jobs(ours: ModuleType) -> float:
    fill(ours, "fetch")
    with Processes(ours.workers("fetch", processes=1)) as workers:
        return seconds_to_finish(NUMBERS, workers, unfinished(ours))


async def _call_directly(slots: int) -> float:
    async def call_in_turn() -> None:
        for number in numbers:
            await slow_http.call(number)

    numbers = iter(NUMBERS)
    async with slow_http.client():
        await asyncio.gather(*(call_in_turn() for _ in range(slots)))
        return time.monotonic() - min(starts.of(NUMBERS))
