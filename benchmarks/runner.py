"""Runs a scenario's contenders in turn, each trial in its own process with a clean database."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from benchmarks.environment import FOLDER, python_for
from benchmarks.processes import Processes
from benchmarks.results import RESULTS, Result
from benchmarks.scenario import Entry, Sample, Scenario
from benchmarks.servers import BROKERS, Servers
from benchmarks.trial import Trial

_FEWEST_JOBS = 20


def run_scenario(scenario: Scenario, servers: Servers, arguments: Namespace) -> dict[str, Result]:
    entries = [entry for entry in scenario.entries if not arguments.only or entry.contender in arguments.only]
    results = {
        entry.label: Result(entry.jobs and max(_FEWEST_JOBS, round(entry.jobs * arguments.scale)))
        for entry in entries
    }
    for _ in range(1 if scenario.once else arguments.runs):
        for entry in entries:
            result = results[entry.label]
            if result.error:
                continue
            began = time.monotonic()
            try:
                samples = _run_trial(scenario, entry, result.jobs, servers, arguments)
                result.samples += samples
                outcome = ", ".join(f"{value:,.1f} {unit}" for unit, value in samples[-1].items())
            except Exception as error:
                result.error = str(error) or repr(error)
                outcome = f"FAILED: {result.error}"
            took = time.monotonic() - began
            print(f"{scenario.name}: {entry.label}: {outcome} [{took:.0f} s]", file=sys.stderr)
    return results


def _run_trial(
    scenario: Scenario, entry: Entry, jobs: int, servers: Servers, arguments: Namespace
) -> list[Sample]:
    python = python_for(entry.contender)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="potatoq-benchmark-")))
        urls = {"database": "", "broker": ""}
        for kind in entry.servers or scenario.servers:
            # A job with a row is finished once its row is, whatever becomes of its message.
            url = servers.clean_url(kind, folder, must_empty=not entry.options.get("row"))
            urls["broker" if kind in BROKERS else "database"] = stack.enter_context(url)
        trial = Trial(
            scenario=scenario.name,
            contender=entry.contender,
            jobs=jobs,
            options=entry.options,
            folder=str(folder),
            scale=arguments.scale,
            runs=arguments.runs,
            minutes=arguments.minutes,
            **urls,
        )
        timeout = scenario.timeout * max(1, trial.scale) + (
            trial.minutes * 60 if scenario.name == "soak" else 0
        )
        if not _succeeds(python, scenario.measure, trial, timeout):
            log = shutil.copy(folder / "log", RESULTS / f"{scenario.name}-{entry.contender}.log")
            last_line = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"{last_line[:200]} (see {Path(log).relative_to(FOLDER.parent)})")
        samples: list[Sample] = json.loads((folder / "samples.json").read_text())
        return samples


def _succeeds(python: str, measure: str, trial: Trial, timeout: float) -> bool:
    # The caller's settings could point a contender at a real database or broker.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("POTATOQ", "CELERY"))
    }
    environment = inherited | trial.as_environment()
    command = ["-m", "benchmarks.measure", measure]
    with (
        Path(trial.folder, "log").open("a") as log,
        Processes([command], python, cwd=FOLDER.parent, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            return process.roots[0].wait(timeout) == 0
        except subprocess.TimeoutExpired:
            process.kill()
            print(f"\nNot finished after {timeout:.0f} s", file=log)
            return False
