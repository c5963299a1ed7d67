"""Real schedulers and workers, killed and frozen."""

import random
import signal
import sys
import time
from itertools import pairwise

import pytest

from potatoq_sa.model.job import Meta
from tests.project import Worker, count, sql
from tests.waiting import wait_until


@pytest.fixture
def start_scheduler(project):
    def start():
        log = project.folder / f"beat-{len(project.workers)}.log"
        command = [sys.executable, "-m", "potatoq_sa", "-A", f"{project.name}:app", "beat"]
        project.workers.append(Worker(command, project.environment(), log))
        return project.workers[-1]

    yield start
    for process in project.workers:
        process.kill()


def ticks(app):
    return sorted(Meta.load(meta).scheduled_at for (meta,) in sql(app, "SELECT meta FROM potatoq_jobs"))


def survive_chaos(project, start_scheduler):
    app, chance = project.load("ticking").app, random.Random(5)
    schedulers = [start_scheduler() for _ in range(5)]
    wait_until(lambda: all("scheduler for" in each.output for each in schedulers), 90)
    for round in range(5):
        # Strike just as the next tick is being fired.
        next_tick = app.schedules.list()[0].next_tick.timestamp()
        time.sleep(max(0.0, next_tick - time.time()) + chance.uniform(0, 0.01))
        frozen = chance.sample(schedulers, 4)
        for each in frozen:
            each.signal(signal.SIGSTOP)
        if round % 2:
            schedulers.remove(victim := frozen.pop())
            victim.kill()
            schedulers.append(start_scheduler())
        time.sleep(chance.uniform(0.2, 1.2))
        for each in frozen:
            each.signal(signal.SIGCONT)
        # If a frozen one held the lock, the next round would otherwise strike this same tick.
        wait_until(lambda struck=next_tick: app.schedules.list()[0].next_tick.timestamp() > struck)
    end = time.time()
    wait_until(lambda: ticks(app)[-1].timestamp() > end - 1)
    for each in schedulers:
        wait_until(lambda each=each: "scheduler for" in each.output, 90)
        each.signal(signal.SIGTERM)
    assert [each.wait() for each in schedulers] == [0] * 5

    fired = ticks(app)
    assert len(fired) >= 5
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(fired)} == {1.0}
    assert app.schedules.list()[0].last_tick == fired[-1]
    return fired


@pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
def test_five_schedulers_fire_every_tick_once_though_killed_and_frozen(project, start_scheduler):
    fired = survive_chaos(project, start_scheduler)
    project.burst("--no-beat")
    assert sorted(note["tick"] for note in project.notes("tick")) == [tick.timestamp() for tick in fired]


@pytest.mark.backends("postgres")
def test_five_schedulers_fire_every_tick_once_through_pgbouncer(project, start_scheduler, pgbouncer):
    project.settings["database"] = pgbouncer.url_for(project.settings["database"])
    survive_chaos(project, start_scheduler)


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_a_single_instance_is_alone_on_every_machine_until_its_worker_dies(project):
    alone = project.load("ticking", worker_lost_after=3).alone
    first = project.start("--no-beat", "-c", "1")
    alone.delay("first")
    project.wait_for("alone")
    project.start("--no-beat")
    alone.delay("second")
    wait_until(lambda: count(project.app, "potatoq_history", "state = 'skipped'") == 1)

    first.kill()
    project.wait_for("alone", times=2)
    project.open_gate()
    wait_until(lambda: count(project.app) == 0)
    alone.delay("third").get(timeout=30)
    assert [note["label"] for note in project.notes("alone")] == ["first", "first", "third"]
