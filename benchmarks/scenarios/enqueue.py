"""One producer, and no worker."""

import time
from collections.abc import Callable
from types import ModuleType

from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS, fill, seconds_to_drain
from benchmarks.watching import sql, trial


def in_bulk(contender: ModuleType) -> Sample:
    return _timed(contender, lambda: fill(contender))


def singly(contender: ModuleType, row: bool = False) -> Sample:
    return _timed(contender, lambda: contender.enqueue_each("noop", NUMBERS))


def count_stored(contender: ModuleType) -> int:
    return int(sql(f"SELECT count(*) FROM ({contender.UNFINISHED}) AS jobs"))


def _timed(contender: ModuleType, enqueue: Callable[[], None]) -> Sample:
    contender.enqueue_each("noop", range(trial.jobs, trial.jobs + 1))  # connects
    began = time.monotonic()
    enqueue()
    seconds = time.monotonic() - began
    if trial.broker:
        seconds_to_drain(contender)  # proves that every job arrived
    elif (stored := count_stored(contender) - 1) != trial.jobs:
        raise RuntimeError(f"{stored} of {trial.jobs} jobs were stored")
    return {"jobs/s": trial.jobs / seconds}
