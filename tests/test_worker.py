"""Real worker processes under crashes, signals and time limits."""

import os
import signal

import psutil
import pytest

from potatoq_sa.exceptions import (
    SoftTimeLimitExceeded,
    TaskRevokedError,
    TimeLimitExceeded,
    WorkerLostError,
)
from tests.project import count, sql
from tests.waiting import wait_until

on_one_backend = pytest.mark.backends("postgres", "mariadb", "mysql")  # one, unless MySQL is asked for


@pytest.fixture
def tasks(project):
    return project.load("hazards")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_burst_runs_what_is_ready_and_leaves(project, tasks):
    results = tasks.quick.delay_many([(n,) for n in range(2000)])
    tasks.quick.apply_async(countdown=3600)
    tasks.app.send_task("someone.elses")
    worker = project.burst(processes=2)
    assert sorted(note["n"] for note in project.notes("quick")) == list(range(2000))
    assert results[-1].state == "SUCCESS"
    assert count(tasks.app) == 2
    assert len(project.notes("process stop")) == 2
    assert "tests.apps.hazards.quick" in worker.output
    assert "Traceback" not in worker.output


def test_a_poison_job_dies_and_its_neighbours_succeed(project, tasks):
    neighbours = [tasks.gated.delay(), tasks.gated_async.delay()]
    project.start()
    project.wait_for("start", 2)
    # One at a time, since each would cut the others' attempts short, and those aren't counted.
    for how, told in [("exit", "code 0"), ("segfault", "SIGSEGV"), ("oom", "SIGKILL")]:
        with pytest.raises(WorkerLostError, match=rf"{told} \(crash 3 of 3\)"):
            tasks.poison.delay(how).get(60)
        assert len(project.notes("poison", how=how)) == 4
    project.open_gate()
    for result in neighbours:
        result.get(30)
    assert {note["error"] for note in project.wait_for("dead", 3)} == {"WorkerLostError"}


def test_several_poison_jobs_at_once_all_die(project, tasks):
    poisoned = [tasks.poison.delay(how) for how in ("exit", "segfault", "oom")]
    neighbours = tasks.quick.delay_many([(n,) for n in range(20)])
    project.start()
    for result in poisoned:
        with pytest.raises(WorkerLostError, match=r"\(crash 3 of 3\)"):
            result.get(60)
    assert all(result.get(30) for result in neighbours)


@on_one_backend
@pytest.mark.parametrize("setting", ["beat_schedule", "broker"])
def test_a_worker_that_fails_to_start_is_not_listed_as_alive(project, tasks, redis_url, setting):
    wrong = {"beat_schedule": '{"a": {"task": "none", "schedule": 5}}', "broker": f"{redis_url}&no_such=1"}
    worker = project.start(**{setting: wrong[setting]})
    assert worker.wait() == 1
    assert "Traceback" not in worker.output
    assert "alive" not in [each.state for each in tasks.app.jobs.workers()]


def test_a_killed_childs_job_restarts_with_no_retry_spent(project, tasks):
    result = tasks.gated.delay()
    project.start()
    [first] = project.wait_for("start")
    os.kill(first["pid"], signal.SIGKILL)
    assert project.wait_for("start", 2, timeout=10)[1]["retries"] == 0
    project.open_gate()
    assert result.get(30) != first["pid"]


def test_a_lost_machines_jobs_are_rescued_and_its_late_results_change_nothing(project, tasks):
    result = tasks.gated.delay("own gate")
    frozen = project.start(worker_lost_after=2)
    [first] = project.wait_for("start")
    # On SQLite, a process frozen in a write would hold up everyone: freeze it between two.
    tasks.app.database.transaction(lambda _: frozen.signal_all(signal.SIGSTOP))
    project.start(worker_lost_after=2)
    second = project.wait_for("start", 2)[1]
    project.open_gate(f"gate {first['pid']}")
    frozen.signal_all(signal.SIGCONT)
    frozen.signal(signal.SIGTERM)
    assert frozen.wait() == 0
    assert result.state == "STARTED"
    project.open_gate(f"gate {second['pid']}")
    assert result.get(30) == second["pid"]
    assert count(tasks.app, "potatoq_history") == 1


@on_one_backend
def test_a_lost_machines_jobs_restart_with_default_settings(project, tasks):
    tasks.gated.delay()
    lost = project.start()
    project.wait_for("start")
    lost.kill()
    project.start()
    project.wait_for("start", 2, timeout=40)


@on_one_backend
def test_a_worker_that_has_lost_its_claims_stops_those_jobs(project, tasks):
    tasks.gated_async.delay()
    tasks.gated.delay()
    project.start()
    [first, _] = project.wait_for("start", 2)
    sql(tasks.app, "UPDATE potatoq_jobs SET state = 'dead', worker = NULL, claim = NULL")
    project.wait_for("cancelled")
    wait_until(lambda: is_gone(first["pid"]))
    assert count(tasks.app, where="state = 'dead'") == 2


@pytest.mark.parametrize("hog", ["gil", "slot"])
@on_one_backend
def test_a_hog_runs_once_and_the_jobs_behind_it_go_to_another_worker(project, tasks, hog):
    calls = [(n, hog if n == 1000 else None) for n in range(1100)]
    results = tasks.usually_quick.delay_many(calls)
    project.start("-c", "1", worker_lost_after=2)
    [hogging] = project.wait_for("usually quick", n=1000)
    project.start("-c", "1", worker_lost_after=2)
    notes = project.wait_for("usually quick", 1100)
    assert hogging["pid"] not in {note["pid"] for note in notes if note["n"] > 1000}
    project.open_gate()
    results[1000].get(30)
    wait_until(lambda: not count(tasks.app))
    assert sorted(note["n"] for note in project.notes("usually quick")) == list(range(1100))


@on_one_backend
def test_sigterm_drains_for_longer_than_the_heartbeat_timeout(project, tasks):
    result = tasks.gated.delay()
    draining = project.start(worker_lost_after=1.5)
    [start] = project.wait_for("start")
    draining.signal_all(signal.SIGTERM)  # as systemd and Ctrl-C do
    wait_until(lambda: "Stopping" in draining.output)
    project.start(worker_lost_after=1.5)
    assert tasks.quick.delay().get(30) != start["pid"]
    wait_until(lambda: count(tasks.app, "potatoq_workers", "seen_at > started_at + interval '3' second") == 2)
    project.open_gate()
    assert draining.wait() == 0
    assert result.get(30) == start["pid"]
    assert len(project.notes("start")) == 1


@pytest.mark.parametrize("how", ["timeout", "second signal"])
def test_a_stop_hands_the_rest_back_uncharged(project, tasks, how):
    for task in (tasks.gated, tasks.gated_async, tasks.gated_solo):
        task.delay()
    worker = project.start("--shutdown-timeout", "0.3" if how == "timeout" else "600")
    started = project.wait_for("start", 3)
    worker.signal(signal.SIGTERM)
    if how == "second signal":
        wait_until(lambda: "Stopping" in worker.output)
        worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    assert all(is_gone(note["pid"]) for note in started)
    assert (
        sql(tasks.app, "SELECT state, retries, crashes, losses FROM potatoq_jobs") == [("ready", 0, 0, 0)] * 3
    )


@on_one_backend
def test_children_leave_when_the_supervisor_dies(project, tasks):
    tasks.gated_solo.delay()
    worker = project.start()
    project.wait_for("start")
    tasks.usually_quick.delay(0, "gil")
    project.wait_for("usually quick")
    family = worker.descendants()
    worker.signal(signal.SIGKILL)
    wait_until(lambda: all(is_gone(member.pid) for member in family), timeout=5)


@on_one_backend
def test_the_soft_time_limit_interrupts_sleeps_and_reads(project, tasks):
    project.start()
    for result in [tasks.soft.delay("sleep"), tasks.soft.delay("recv"), tasks.soft_async.delay()]:
        with pytest.raises(SoftTimeLimitExceeded, match=r"0\.2 s"):
            result.get(30)
    assert tasks.soft.delay("tidy").get(30) == "tidied up"


def test_the_time_limit_stops_c_code_and_spares_the_neighbours(project, tasks):
    neighbour = tasks.gated.delay()
    project.start()
    project.wait_for("start")
    for task, args in [(tasks.hard, ()), (tasks.hard_async, (False,)), (tasks.hard_async, (True,))]:
        assert len(project.notes("start")) == 1
        with pytest.raises(TimeLimitExceeded, match=r"0\.5 s"):
            task.delay(*args).get(30)
    assert [note["earlier_alive"] for note in project.notes("hard")] == [False, False]
    assert project.wait_for("start", 2)[1]["retries"] == 0
    project.open_gate()
    neighbour.get(30)


@on_one_backend
def test_the_backstop_stops_a_sync_task_with_no_limit_of_its_own(project, tasks):
    project.start(task_time_limit=0.5)
    with pytest.raises(TimeLimitExceeded):
        tasks.gated.delay().get(30)
    assert tasks.quick.delay().get(30)


def test_terminate_stops_a_running_job_of_any_kind(project, tasks):
    results = [tasks.gated_async.delay(), tasks.gated_solo.delay(), tasks.gated.delay()]
    neighbour = tasks.gated.delay("neighbour")
    project.start()
    project.wait_for("start", 4)
    wait_until(lambda: results[1].info == "halfway")
    for result in results:
        assert result.revoke(terminate=True)
        with pytest.raises(TaskRevokedError):
            result.get(30)
    project.open_gate()
    neighbour.get(30)
    assert [note["name"] for note in project.notes("end")] == ["neighbour"]


@on_one_backend
def test_processes_are_replaced_after_enough_jobs_or_memory(project, tasks):
    results = tasks.quick.delay_many([()] * 9)
    project.burst("--max-tasks-per-child", "3")
    assert len({result.get(1) for result in results}) == 3
    project.start("--max-memory-per-child", "180MB")
    assert tasks.quick.delay().get(30) == (first := tasks.hungry.delay().get(30))
    assert tasks.quick.delay().get(30) != first


@pytest.mark.backends("postgres")
def test_processes_share_no_connection_that_was_opened_by_an_import(project):
    project.load("hazards")
    project.start(module="tests.apps.connected")
    from_import, in_job = project.app.send_task("tests.apps.connected.backends").get(30)
    assert from_import != in_job


@on_one_backend
def test_a_task_may_start_processes(project, tasks):
    project.start()
    assert tasks.has_children.delay().get(60) == 7
