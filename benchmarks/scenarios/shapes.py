"""Enqueue and drain the jobs of `benchmarks.shapes`, and time how long a worker takes to start."""

import time
from types import ModuleType

from benchmarks import shapes, starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS, fill, seconds_to_drain
from benchmarks.watching import trial, wait_for_starts


def both_ways(contender: ModuleType, row: bool = True) -> Sample:
    began = time.monotonic()
    for start in NUMBERS[:: shapes.BATCH]:
        contender.enqueue_shaped(NUMBERS[start : start + shapes.BATCH])
    seconds = time.monotonic() - began
    return {
        "enqueued/s": trial.jobs / seconds,
        "drained/s": trial.jobs / seconds_to_drain(contender, "shaped"),
    }


def start_up(contender: ModuleType) -> Sample:
    fill(contender)
    began = time.monotonic()
    with Processes(contender.workers("noop")) as workers:
        wait_for_starts(NUMBERS, workers)
    return {"ms to the first job": 1000 * (min(starts.of(NUMBERS)) - began)}
