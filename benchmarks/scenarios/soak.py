"""A producer enqueues as fast as the workers finish, a fixed number of jobs ahead of them."""

import time
from collections.abc import Iterator
from itertools import cycle
from types import ModuleType

from benchmarks import starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS, fill
from benchmarks.watching import sql, trial, wait_for_starts

_PERIODS = 5


def steady(ours: ModuleType) -> Sample:
    batches = cycle(NUMBERS[start : start + 1000] for start in NUMBERS[::1000])
    sample = {}
    fill(ours)
    with Processes(ours.workers("noop")) as workers:
        wait_for_starts(NUMBERS[:1], workers)
        for period in range(1, _PERIODS + 1):
            when = f"at minute {trial.minutes * period / _PERIODS:.3g}"
            sample[f"jobs/s {when}"] = _keep_busy(ours, workers, batches)
            sample[f"MB, largest process, {when}"] = workers.largest_megabytes()
            for table in ("jobs", "history"):
                sample[f"MB of {table} {when}"] = (
                    sql(f"SELECT pg_total_relation_size('potatoq_{table}')") / 1e6
                )
        wait_for_starts(NUMBERS, workers)
    return sample


def _keep_busy(ours: ModuleType, workers: Processes, batches: Iterator[range]) -> float:
    began, done = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < trial.minutes * 60 / _PERIODS:
        batch = next(batches)
        wait_for_starts(batch, workers)
        starts.forget(batch)
        ours.enqueue_many("noop", batch)
        done += len(batch)
    return done / elapsed
