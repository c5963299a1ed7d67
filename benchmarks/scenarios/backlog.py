"""The same drain beside a great many rows that it should not have to look at."""

from types import ModuleType

from benchmarks import starts
from benchmarks.copying import copy_sample, keep_sample
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS
from benchmarks.watching import analyze, seconds_to_finish, sql, trial, unfinished, wait_while

# Timed jobs were due a day ago: ahead of the waiting ones, and behind the blocked ones.
_DUE_IN = {"waiting": "0", "next week": "7 days", "blocked": "-2 days"}


def beside(ours: ModuleType, kind: str = "", rows: int = 0) -> list[Sample]:
    ours.enqueue_many("noop", starts.SPARE_JOB)
    keep_sample("potatoq_jobs", "timed")
    if kind:
        _add_filler(ours, kind, trial.scaled(rows))
        sql("VACUUM")
        sql("CHECKPOINT")
    return [_drain(ours, run) for run in range(trial.runs)]


def _rising_id(prefix: int) -> str:
    return f"'{prefix:08}-0000-7000-8000-' || lpad(n::text, 12, '0')"


def _add_filler(ours: ModuleType, kind: str, rows: int) -> None:
    ours.enqueue_many("blocked" if kind == "blocked" else "noop", starts.SPARE_JOB)
    if kind == "history":
        with Processes(ours.workers("noop")) as workers:
            wait_while(unfinished(ours), workers)
        keep_sample("potatoq_history", "filler")
        copy_sample("filler", "potatoq_history", rows, id=_rising_id(0), seq=f"n - {rows}")
    else:
        keep_sample("potatoq_jobs", "filler")
        copy_sample("filler", "potatoq_jobs", rows, id=_rising_id(0), run_at=f"now() + '{_DUE_IN[kind]}'")


def _drain(ours: ModuleType, run: int) -> Sample:
    last = sql("SELECT coalesce(max(seq), 0) FROM potatoq_jobs")
    payload = f"replace(payload, '{starts.SPARE}', n::text)"
    copy_sample(
        "timed",
        "potatoq_jobs",
        trial.jobs,
        id=_rising_id(run + 1),
        payload=payload,
        run_at="now() - '1 day'::interval",
    )
    analyze()
    starts.forget(NUMBERS)
    with Processes(ours.workers("noop")) as workers:
        seconds = seconds_to_finish(
            NUMBERS, workers, lambda: sql("SELECT min(seq) FROM potatoq_jobs WHERE seq > :last", last=last)
        )
        return {"jobs/s": trial.jobs / seconds, "MB, largest process": workers.largest_megabytes()}
