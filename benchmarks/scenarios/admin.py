"""Looking at a great many jobs, and repairing them."""

from functools import partial
from types import ModuleType

from click.testing import CliRunner

from benchmarks import starts
from benchmarks.copying import copy_sample, keep_sample
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.scenarios.operating import milliseconds
from benchmarks.watching import analyze, sql, trial, unfinished, wait_while
from potatoq_sa.cli import main

_SPREAD = {"queue": "'queue-' || n % 5", "task": "'task-' || n % 20"}
_AGO = "now() - n * '5 ms'::interval"
_DEAD = {"state": "'dead'", "error": "'KeyError: ' || n % 50", "run_at": _AGO}
# Each kind's share of the jobs.
_KINDS = [
    (0.5, {"run_at": _AGO}),
    (0.1, {"run_at": _AGO, "workflow": "'large'"}),
    (0.3, {"run_at": "now() + '7 days'"}),
    (0.05, _DEAD),
    (0.025, {"state": "'behind'", "order_key": "md5((n / 100)::text)"}),
    (0.025, {"state": "'waiting'", "workflow": "'workflow-' || n / 100", "pending": "1"}),
]
# Eight processes, each serving five queues.
_A_DAYS_TALLIES = """
    INSERT INTO potatoq_tallies (app, minute, queue, process, succeeded, failed, lag)
    SELECT app, date_trunc('minute', now()) - n / 40 * '1 min'::interval,
        'queue-' || n % 5, n % 8, 100, 1, 0.5
    FROM one_job, generate_series(0, 1440 * 40 - 1) AS n
"""
_SEARCHES = ("", "task=task-3", "queue=queue-3", "error=nowhere", "since=1h", "workflow=large")
_PAGES = {
    "overview": ["/", "/?period=24h"],
    "other pages": ["/queues", "/errors", "/workers", "/schedules"],
    "a job": [*(f"/job?id={kind}-0" for kind in range(len(_KINDS))), "/job?id=done-0"],
    "jobs": [
        f"/jobs?state={state}&{search}"
        for state in ("", "running", "ready", "scheduled", "waiting", "dead", "succeeded", "revoked")
        for search in _SEARCHES
    ],
}


def pages(ours: ModuleType) -> list[Sample]:
    """The slowest request of each sort, in a process that has its connection open."""
    from potatoq_sa.dashboard.mounting import standalone

    _fill(ours)
    client = standalone(ours.app, lambda request: True).test_client()

    def fetch(path: str) -> None:
        if (code := client.get(path).status_code) != 200:
            raise RuntimeError(f"{path} answered {code}.")

    def status() -> None:
        if (result := CliRunner().invoke(main, ["-A", f"{ours.__name__}:app", "status"])).exit_code:
            raise RuntimeError(result.output)

    def sample() -> Sample:
        slowest = {
            f"ms, {name}": max(milliseconds(partial(fetch, path)) for path in paths)
            for name, paths in _PAGES.items()
        }
        return {**slowest, "ms, status": milliseconds(status)}

    sample()  # compiles the templates and the statements
    return [sample() for _ in range(trial.runs)]


def retry(ours: ModuleType) -> Sample:
    ours.enqueue_many("noop", starts.SPARE_JOB)
    keep_sample("potatoq_jobs", "one_job")
    copy_sample("one_job", "potatoq_jobs", trial.jobs, id="n::text", **_DEAD)
    analyze()
    elapsed = milliseconds(partial(ours.app.jobs.retry, state="dead"))
    if sql("SELECT count(*) FROM potatoq_jobs WHERE state = 'ready'") != trial.jobs:
        raise RuntimeError("Some jobs were not retried.")
    return {"s": elapsed / 1000}


def _fill(ours: ModuleType) -> None:
    ours.enqueue_many("noop", starts.SPARE_JOB)
    with Processes(ours.workers("noop")) as workers:
        wait_while(unfinished(ours), workers)
    keep_sample("potatoq_history", "one_record")
    records = {"id": "'done-' || n", "seq": "-n", "finished_at": _AGO}
    copy_sample("one_record", "potatoq_history", 2 * trial.jobs, **_SPREAD, **records)
    ours.enqueue_many("noop", starts.SPARE_JOB)
    keep_sample("potatoq_jobs", "one_job")
    for kind, (share, changes) in enumerate(_KINDS):
        rows = max(round(share * trial.jobs), 1)
        copy_sample("one_job", "potatoq_jobs", rows, id=f"'{kind}-' || n", **_SPREAD, **changes)
    sql(_A_DAYS_TALLIES)
    for number in range(100):
        ours.app.schedules.set(f"schedule-{number}", ours.noop.s(0), "0 3 * * *")
    sql("VACUUM ANALYZE")
