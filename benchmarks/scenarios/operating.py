"""Looking at jobs and repairing them, through the API, the command line and the dashboard."""

import subprocess
import sys
import time
from collections.abc import Callable
from types import ModuleType

from click.testing import CliRunner

from benchmarks import starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.watching import analyze, sql, trial, unfinished, wait_while
from potatoq_sa.cli import main
from potatoq_sa.dashboard.mounting import standalone

_QUEUES = 200
_KINDS = ("finished", "dead", "ready", "scheduled")
_EACH = max(trial.jobs // len(_KINDS) // _QUEUES, 1)  # jobs of one kind in one queue


def every_way(ours: ModuleType) -> Sample:
    id = _fill(ours)
    jobs, app = ours.app.jobs, ["-A", f"{ours.__name__}:app"]
    client = standalone(ours.app, lambda request: True).test_client()

    def page(path: str) -> None:
        if (code := client.get(path).status_code) != 200:
            raise RuntimeError(f"{path} answered {code}.")

    def command(*words: str) -> None:
        if (result := CliRunner().invoke(main, [*app, *words])).exit_code:
            raise RuntimeError(result.output)

    def launch(*words: str) -> None:
        subprocess.run([sys.executable, "-m", "potatoq_sa", *words], check=True)

    reading: dict[str, Callable[[], object]] = {
        "jobs.list": lambda: jobs.list(state="ready"),
        "jobs.queues": jobs.queues,
        "jobs.explain": lambda: jobs.explain(id),
        "status": lambda: command("status"),
        "jobs": lambda: command("jobs", "--state", "ready"),
        "show": lambda: command("show", id),
        "overview page": lambda: page("/"),
        "jobs page": lambda: page("/jobs?state=ready"),
        "errors page": lambda: page("/errors"),
        "--help, with start-up": lambda: launch("--help"),
        "show, with start-up": lambda: launch(*app, "show", id),
    }
    for read in reading.values():
        read()  # compiles the templates and the statements
    changing: dict[str, Callable[[], object]] = {
        "retry": lambda: command("retry", "--state", "dead", "--yes"),
        "cancel": lambda: command("cancel", "--state", "scheduled", "--yes"),
        "purge": lambda: command("purge", "--state", "ready", "--yes"),
    }
    sample = {f"ms, {name}": milliseconds(work) for name, work in (reading | changing).items()}
    if sql("SELECT count(*) FROM potatoq_jobs"):
        raise RuntimeError("Some jobs were left.")
    return sample


def _fill(ours: ModuleType) -> str:
    """Returns the id of a ready job."""

    def add(countdown: float | None = None) -> str:
        for number in range(_QUEUES):
            sent = ours.noop.delay_many([(starts.SPARE,)] * _EACH, queue=f"q{number}", countdown=countdown)
        return str(sent[-1].id)

    add()
    with Processes(ours.workers("noop")) as workers:
        wait_while(unfinished(ours), workers)
    add()
    sql("UPDATE potatoq_jobs SET state = 'dead', error = queue")
    add(countdown=86400)
    id = add()
    analyze()
    return id


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)
