"""Enqueue and drain the jobs of `benchmarks.shapes`, and time how long a worker takes to start."""

import time
from types import ModuleType

from benchmarks import shapes, starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS, fill, seconds_to_drain
from benchmarks.watching import trial, unfinished, wait_for_starts, wait_while, warm_up


def both_ways(contender: ModuleType, row: bool = True, singly: bool = False) -> Sample:
    began = time.monotonic()
    _enqueue(contender)
    seconds = time.monotonic() - began
    return {
        "enqueued/s": trial.jobs / seconds,
        "drained/s": trial.jobs / seconds_to_drain(contender, "shaped"),
    }


def end_to_end(contender: ModuleType, row: bool = True) -> Sample:
    """For few, large jobs. A drain leaves out its first claim, which could be all of them."""
    check = unfinished(contender)
    with Processes(contender.workers("noop")) as workers:
        warm_up(contender, workers)
        began = time.monotonic()
        _enqueue(contender)
        wait_for_starts(NUMBERS, workers)
        return {"jobs/s": trial.jobs / (wait_while(check, workers) - began)}


def _enqueue(contender: ModuleType) -> None:
    for start in NUMBERS[:: shapes.BATCH]:
        contender.enqueue_shaped(NUMBERS[start : start + shapes.BATCH])


def start_up(contender: ModuleType, orm: bool = False) -> Sample:
    fill(contender)
    began = time.monotonic()
    with Processes(contender.workers("noop")) as workers:
        wait_for_starts(NUMBERS, workers)
    return {"ms to the first job": 1000 * (min(starts.of(NUMBERS)) - began)}
