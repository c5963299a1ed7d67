"""Schedules made at run time, served by an ordinary worker."""

import time
from datetime import timedelta
from pathlib import Path
from statistics import median
from types import ModuleType

from benchmarks import starts
from benchmarks.copying import copy_sample, keep_sample
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios import costs
from benchmarks.watching import analyze, sql, trial, wait_while, warm_up


def lateness(ours: ModuleType) -> Sample:
    log = Path(trial.folder, "ticks")
    log.touch()
    with Processes(ours.workers("noop")) as workers:
        warm_up(ours, workers)
        ours.app.schedules.set("tick", ours.tick.s(str(log)), 1)
        time.sleep(2 + trial.seconds(6))
    # The first tick may come before the worker has heard of the schedule.
    delays = [1000 * float(line) for line in log.read_text().split()[1:]]
    return {"ms median": median(delays), "ms at most": max(delays)}


def idle(ours: ModuleType, stored: int) -> Sample:
    _keep_daily_schedule(ours)
    copy_sample("daily", "potatoq_schedules", stored, name="name || n")
    analyze()
    return costs.idle(ours)


def burst(ours: ModuleType) -> Sample:
    _keep_daily_schedule(ours)
    with Processes(ours.workers("noop")) as workers:
        warm_up(ours, workers)
        due = sql("SELECT date_trunc('second', now()) + '3 s'")
        copy_sample("daily", "potatoq_schedules", trial.jobs, name="name || n", next_tick=f"'{due}'")
        analyze()
        time.sleep(max(0, due.timestamp() - time.time()))
        wait_while(
            lambda: sql("SELECT 1 FROM potatoq_schedules WHERE next_tick <= :due LIMIT 1", due=due), workers
        )
        seconds = time.time() - due.timestamp()
        wait_while(lambda: sql("SELECT count(*) FROM potatoq_history") <= trial.jobs, workers)
    return {"seconds": seconds}


def _keep_daily_schedule(ours: ModuleType) -> None:
    ours.app.schedules.set("daily", ours.noop.s(starts.SPARE), timedelta(days=1))
    keep_sample("potatoq_schedules", "daily")
