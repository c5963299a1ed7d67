"""Kill, freeze and restart workers and servers at seeded random times, then check that nothing was lost.

python -m tests.chaos [--jobs 200000] [--seed 1] [--backend postgres]
"""

import argparse
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from potatoq_sa import transports
from potatoq_sa.exceptions import OperationalError
from tests.apps.ledger import CREATE
from tests.project import Project, count, sql
from tests.servers import MariaDB, Postgres, RabbitMQ, Redis
from tests.waiting import wait_until

BACKENDS = {
    "postgres": (Postgres, None),
    "mariadb": (MariaDB, None),
    "redis": (Postgres, lambda: Redis(appendonly="yes", appendfsync="always")),
    "rabbitmq": (Postgres, RabbitMQ),
}
LOST_AFTER = 3
MEMORY_GROWTH = 40 * 2**20


class Chaos:
    def __init__(self, project, servers, seed):
        self.project, self.servers, self.chance = project, servers, random.Random(seed)
        self.workers = [self.start_worker() for _ in range(2)]
        self.thaw = []
        self.done = Counter()
        self.memory = []

    def start_worker(self):
        return self.project.start("-c", "8", "-l", "WARNING", "--shutdown-timeout", "1")

    def running_jobs(self):
        """The processes that run jobs are the fork server's children."""
        found = []
        for worker in self.workers:
            with suppress(psutil.Error):
                found += [each for each in worker.descendants() if each.ppid() != worker.process.pid]
        return found

    def kill_a_process(self):
        with suppress(psutil.Error, IndexError):
            self.chance.choice(self.running_jobs()).kill()

    def kill_a_machine(self):
        self.workers.pop(0).kill()
        self.workers.append(self.start_worker())

    def redeploy(self):
        self.workers.pop(0).signal(signal.SIGTERM)
        self.workers.append(self.start_worker())

    def freeze_a_machine(self):
        worker = self.chance.choice(self.workers)
        worker.signal_all(signal.SIGSTOP)
        self.thaw.append((time.monotonic() + self.chance.uniform(0.5, 2 * LOST_AFTER), worker))

    def restart_a_server(self):
        self.servers.append(server := self.servers.pop(0))
        self.chance.choice([server.kill, server.stop])()
        server.start()
        self.done[f"of which {type(server).__name__}"] += 1

    def strike(self, pending):
        if not pending:
            pending += [self.kill_a_process, self.kill_a_machine, self.redeploy]
            pending += [self.freeze_a_machine, self.restart_a_server]
            self.chance.shuffle(pending)
        (blow := pending.pop())()
        self.done[blow.__name__] += 1

    def tend(self):
        for moment, worker in list(self.thaw):
            if moment < time.monotonic():
                worker.signal_all(signal.SIGCONT)
                self.thaw.remove((moment, worker))
        # A worker that starts during an outage exits, as it should, and its init system restarts it.
        self.workers = [each if each.process.poll() is None else self.start_worker() for each in self.workers]
        with suppress(psutil.Error, ValueError):
            self.memory.append(max(each.memory_info().rss for each in self.running_jobs()))


def enqueue(tasks, numbers):
    """Blows land between these calls, so the outcome of each is known."""
    calls = [(n,) for n in numbers]
    tasks.enter.delay_many(calls[0::20])
    tasks.enter_async.delay_many(calls[10::20])
    tasks.quiet.delay_many(calls[5::10])  # a broker's worker runs these without a row
    tasks.plain.delay_many([call for call in calls if call[0] % 5])


def with_history(jobs):
    return jobs - len(range(5, jobs, 10))


def never_ran(project, jobs):
    return {n for n in range(jobs) if n % 10} - {note["n"] for note in project.notes("ran")}


def has_backlog(app):
    """RabbitMQ doesn't count the messages that a worker holds."""
    with (
        closing(transports.connect(app.conf.broker, app.name)) as transport,
        closing(transport.receiver(30)) as receiver,
    ):
        return receiver.has_backlog(["default"])


def run(backend, jobs, seed, rounds):
    with ExitStack() as stack:
        database, broker = (kind and stack.enter_context(kind()) for kind in BACKENDS[backend])
        settings = {"database": stack.enter_context(database.database()), "broker": broker and broker.url}
        project = Project(settings, Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        tasks = project.load("ledger", worker_lost_after=LOST_AFTER)
        sql(tasks.app, CREATE)
        chaos, pending = Chaos(project, [server for server in (broker, database) if server], seed), []
        size = jobs // rounds // 20 * 20
        for first in range(0, jobs, size):
            enqueue(tasks, range(first, min(first + size, jobs)))
            time.sleep(chaos.chance.uniform(0.1, 1))
            chaos.strike(pending)
            chaos.tend()
            time.sleep(chaos.chance.uniform(0.5, 1.5))

        def finished():
            chaos.tend()
            time.sleep(0.5)
            with suppress(OperationalError):
                return not (broker and has_backlog(tasks.app)) and not count(tasks.app) and all_ran()

        def all_ran():
            history = count(tasks.app, "potatoq_history")
            return history >= with_history(jobs) and not never_ran(project, jobs)

        with suppress(TimeoutError):
            wait_until(finished, timeout=90 + jobs / 1000)
        return check(project, tasks.app, jobs, chaos)


def check(project, app, jobs, chaos):
    stuck = sql(app, "SELECT state, task, error, count(*) FROM potatoq_jobs GROUP BY state, task, error")
    assert not stuck, f"stuck or dead: {stuck}"
    runs = Counter(note["n"] for note in project.notes("ran"))
    lost = never_ran(project, jobs)
    assert not lost, f"{len(lost)} jobs were lost"
    assert not (app.conf.broker and has_backlog(app)), "messages are stuck in the broker"
    effects = sorted(n for (n,) in sql(app, "SELECT n FROM entries"))
    assert effects == list(range(0, jobs, 10)), "a transactional effect is missing or repeated"
    finished = sql(app, "SELECT count(*), count(DISTINCT id) FROM potatoq_history WHERE state = 'succeeded'")
    assert finished == [(with_history(jobs),) * 2], f"history has (rows, ids) = {finished}"
    half = len(chaos.memory) // 2
    early, late = max(chaos.memory[:half]), max(chaos.memory[half:])
    assert late - early < MEMORY_GROWTH, f"a process grew from {early} to {late} bytes"
    return (
        f"{jobs} jobs: none lost, none stuck, {len(effects)} transactional effects exactly once, "
        f"{runs.total() - len(runs)} repeated runs of plain jobs. Largest process: {early >> 20} MB in the "
        f"first half, {late >> 20} MB in the second. Blows: {dict(chaos.done)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=list(BACKENDS), default="postgres")
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=40, help="each enqueues its share, and strikes once")
    print(run(**vars(parser.parse_args())))
