"""Watching a trial from outside the contender, without taking its cores."""

import time
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import redis
from sqlalchemy import Engine, create_engine, text

from benchmarks import starts
from benchmarks.processes import Processes
from benchmarks.trial import current

trial = current()
_PAUSE = 0.005


@cache
def engine() -> Engine:
    return create_engine(trial.sqlalchemy_url, isolation_level="AUTOCOMMIT")


def sql(statement: str, **parameters: Any) -> Any:
    """The first value of the reply, if there is one."""
    with engine().connect() as connection:
        reply = connection.execute(text(statement), parameters)
        return reply.scalar() if reply.returns_rows else None


def analyze() -> None:
    """Give the planner what autovacuum would have in a long-lived database."""
    if trial.database.startswith("postgresql"):
        sql("ANALYZE")


def unfinished(contender: ModuleType) -> Callable[[], bool]:
    """Connects now, so that the check itself is quick."""
    checks: list[Callable[[], bool]] = []
    if trial.database:
        sql("SELECT 1")
        checks.append(lambda: bool(sql(f"{contender.UNFINISHED} LIMIT 1")))
    if trial.broker.startswith("redis"):
        client = redis.Redis.from_url(trial.broker)
        client.ping()
        checks.append(lambda: contender.unfinished_in_redis(client))
    return lambda: any(check() for check in checks)


def wait_while(condition: Callable[[], object], workers: Processes) -> float:
    """Returns when the check that found it false began, since that is the moment it saw."""
    while True:
        began = time.monotonic()
        if not condition():
            return began
        workers.check()
        time.sleep(max(_PAUSE, time.monotonic() - began))


def wait_for_starts(numbers: range, workers: Processes) -> None:
    while (missing := starts.first_missing(numbers)) is not None:
        numbers = range(missing, numbers.stop)
        workers.check()
        time.sleep(_PAUSE)


def seconds_to_finish(numbers: range, workers: Processes, unfinished: Callable[[], object]) -> float:
    """From the first job's start until all have run and the store has let go of them."""
    wait_for_starts(numbers, workers)
    return wait_while(unfinished, workers) - min(starts.of(numbers))


def warm_up(contender: ModuleType, workers: Processes) -> None:
    """Returns once the workers have run a job and gone idle."""
    contender.enqueue_each("noop", starts.SPARE_JOB)
    wait_for_starts(starts.SPARE_JOB, workers)
    time.sleep(1)
