"""Schedules made at run time, served by an ordinary worker."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from types import ModuleType

from sqlalchemy import insert, select

from benchmarks import starts
from benchmarks.copying import copy_sample, keep_sample
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios import costs
from benchmarks.watching import analyze, engine, sql, trial, wait_while, warm_up
from potatoq_sa.store.tables import schedules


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
    _set_daily_schedule(ours)
    keep_sample("potatoq_schedules", "daily")
    copy_sample("daily", "potatoq_schedules", stored, name="name || n")
    analyze()
    return costs.idle(ours)


def burst(ours: ModuleType) -> Sample:
    _set_daily_schedule(ours)
    with Processes(ours.workers("noop")) as workers, engine().connect() as connection:
        warm_up(ours, workers)
        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=4)
        daily = connection.execute(select(schedules)).mappings().one()
        copies = [{**daily, "name": f"daily{n}", "next_tick": due} for n in range(trial.jobs)]
        ours.app.database.transaction(lambda own: own.execute(insert(schedules), copies))
        analyze()
        time.sleep(due.timestamp() - time.time())
        unfired = select(schedules.c.name).where(schedules.c.next_tick <= due).limit(1)
        wait_while(lambda: connection.scalar(unfired), workers)
        seconds = time.time() - due.timestamp()
        wait_while(lambda: sql("SELECT count(*) FROM potatoq_history") <= trial.jobs, workers)
    return {"seconds": seconds}


def _set_daily_schedule(ours: ModuleType) -> None:
    ours.app.schedules.set("daily", ours.noop.s(starts.SPARE), timedelta(days=1))
