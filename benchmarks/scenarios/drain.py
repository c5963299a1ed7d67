"""Fill the queue, start two worker processes, and time them until it is empty."""

import time
from types import ModuleType

import psycopg

from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.watching import analyze, seconds_to_finish, sql, trial, unfinished

NUMBERS = range(trial.jobs)


def fill(contender: ModuleType, task: str = "noop") -> None:
    for start in NUMBERS[::1000]:
        contender.enqueue_many(task, NUMBERS[start : start + 1000])


def seconds_to_drain(contender: ModuleType, task: str = "noop") -> float:
    rowless = trial.broker and trial.database and not trial.options.get("row")
    if rowless and sql(f"{contender.UNFINISHED} LIMIT 1"):
        raise RuntimeError("The jobs went to the table, so this would not measure the broker")
    analyze()
    check = unfinished(contender)
    with Processes(contender.workers(task)) as workers:
        seconds = seconds_to_finish(NUMBERS, workers, check)
        if trial.broker.startswith("amqp"):
            # AMQP can't count unacknowledged messages. A kill returns them, and the harness looks for them.
            time.sleep(0.2)
            workers.kill()
            time.sleep(0.5)
    return seconds


def plain(contender: ModuleType, task: str = "noop", row: bool = False) -> Sample:
    fill(contender, task)
    return {"jobs/s": trial.jobs / seconds_to_drain(contender, task)}


def beside_long_transaction(contender: ModuleType) -> Sample:
    with psycopg.connect(trial.database) as report:
        report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        report.execute("SELECT pg_current_xact_id()")
        return plain(contender)


def keyed(contender: ModuleType) -> Sample:
    contender.enqueue_keyed(NUMBERS, trial.jobs // 10)
    return {"jobs/s": trial.jobs / seconds_to_drain(contender)}
