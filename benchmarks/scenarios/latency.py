"""From just before the enqueue call to the first line of the task, one job at a time."""

import random
import time
from statistics import median, quantiles
from types import ModuleType

from benchmarks import starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.watching import trial, wait_for_starts, warm_up


def idle_worker(contender: ModuleType) -> Sample:
    pauses, delays = random.Random(0), []
    with Processes(contender.workers("noop")) as workers:
        warm_up(contender, workers)
        for number in range(trial.jobs):
            job = range(number, number + 1)
            time.sleep(pauses.uniform(0.015, 0.045))  # uneven, so as not to fall into step with a poll
            sent = time.monotonic()
            contender.enqueue_each("noop", job)
            wait_for_starts(job, workers)
            delays.append(1000 * (starts.of(job)[0] - sent))
    return {"ms median": median(delays), "ms p99": quantiles(delays, n=100, method="inclusive")[-1]}
