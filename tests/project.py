"""An app on each backend, and workers for it: on a thread for speed, or as real processes."""

import asyncio
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from sqlalchemy import text

from potatoq_sa import Potatoq
from tests.waiting import wait_until

ROOT = Path(__file__).parent.parent

# The fixtures that give each backend's database URL, and its broker URL if it has one.
BACKENDS = {
    "postgres": ("postgres_url", None),
    "sqlite": ("sqlite_url", None),
    "mariadb": ("mariadb_url", None),
    "mysql": ("mysql_url", None),
    "redis": ("postgres_url", "redis_url"),
    "rabbitmq": ("postgres_url", "rabbitmq_url"),
}
USUAL_BACKENDS = ["postgres", "sqlite"]


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", choices=list(BACKENDS), help="Test on this backend only.")


def pytest_configure(config):
    config.addinivalue_line("markers", "backends(*names): the only backends on which the test makes sense")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend") or USUAL_BACKENDS
        if only := metafunc.definition.get_closest_marker("backends"):
            names = [name for name in names if name in only.args]
        metafunc.parametrize("backend", names)


@pytest.fixture
def settings(request, backend):
    database, broker = BACKENDS[backend]
    return {
        "database": request.getfixturevalue(database),
        "broker": broker and request.getfixturevalue(broker),
    }


@pytest.fixture
def app(settings):
    app = Potatoq("shop", **settings)
    app.migrate()
    yield app
    app.close()


def sql(app, statement, **values):
    """Run plain SQL on the queue's database, and return its rows as tuples."""

    def run(connection):
        result = connection.execute(text(statement), values)
        return [tuple(row) for row in result] if result.returns_rows else None

    return app.database.transaction(run)


def count(app, table="potatoq_jobs", where="1 = 1"):
    return sql(app, f"SELECT count(*) FROM {table} WHERE {where}")[0][0]


@contextmanager
def working(app, **options):
    """A worker on a thread of this process, so that tasks can be closures."""
    started, stop, errors = threading.Event(), threading.Event(), []

    async def serve():
        try:
            async with app.worker(**options):
                started.set()
                await asyncio.to_thread(stop.wait)
        except Exception as error:
            errors.append(error)
        finally:
            started.set()

    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    started.wait()
    try:
        if not errors:
            yield
    finally:
        stop.set()
        thread.join()
        if errors:
            raise errors[0]


class Worker:
    """`python -m potatoq_sa.worker`, in a process group of its own."""

    def __init__(self, command, environment, log):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    def ready(self):
        wait_until(lambda: "worker for" in self.output or self.process.poll() is not None)
        assert self.process.poll() in (None, 0), self.output
        return self

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def signal(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        """As if the whole machine died or froze."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()


class Project:
    """One of the modules in `tests/apps`, set up for this test here and in its workers."""

    def __init__(self, settings, folder, stack):
        self.settings = {name: value for name, value in settings.items() if value}
        self.folder = folder
        self.workers = []
        self._stack = stack

    def load(self, name, **settings):
        """Returns the module, whose `app` is migrated. `settings` also reach the workers."""
        self.name = f"tests.apps.{name}"
        self.settings |= settings
        module = importlib.import_module(self.name)
        self.app = module.app
        before = {name: self.app.conf[name] for name in self.settings}
        self._stack.callback(self.app.conf.update, before)
        self.app.conf.update(self.settings)
        self.app.migrate()
        return module

    def environment(self, **settings):
        ours = {f"POTATOQ_{name.upper()}": str(value) for name, value in (self.settings | settings).items()}
        return {**os.environ, **ours, "TEST_FOLDER": str(self.folder)}

    def start(self, *flags, processes=1, module=None, env=None, **settings):
        command = [sys.executable, "-m", "potatoq_sa.worker", "-A", f"{module or self.name}:app"]
        log = self.folder / f"worker-{len(self.workers)}.log"
        worker = Worker(
            [*command, "--processes", str(processes), *flags], self.environment(**settings) | (env or {}), log
        )
        self.workers.append(worker)
        self._stack.callback(worker.kill)
        return worker

    def burst(self, *flags, **options):
        worker = self.start("--burst", *flags, **options)
        assert worker.wait() == 0, worker.output
        return worker

    def notes(self, event=None, **match):
        """What the tasks wrote with `tests.apps.note`, oldest first."""
        path = self.folder / "notes"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        match |= {"event": event} if event else {}
        return [note for note in map(json.loads, lines) if match.items() <= note.items()]

    def wait_for(self, event, times=1, timeout=30, **match):
        return wait_until(lambda: len(found := self.notes(event, **match)) >= times and found, timeout)

    def open_gate(self, name="gate"):
        """Let the tasks that are in `tests.apps.wait_for_gate` go on."""
        (self.folder / name).touch()


@pytest.fixture
def project(settings, tmp_path):
    with ExitStack() as stack:
        project = Project(settings, tmp_path, stack)
        yield project
    for worker in project.workers:
        print(worker.output[-6000:])
