"""Workflows under rollbacks, deaths, revocation, pruning, repeated delivery and kills."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from potatoq_sa import GroupResult, bind_session, chain, chord, group
from potatoq_sa.exceptions import ConfigurationError, EncodeError, TaskRevokedError
from potatoq_sa.model import workflow
from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.outcomes import Succeeded
from potatoq_sa.store import settling
from potatoq_sa.store.rows import JOB_COLUMNS, job_from
from potatoq_sa.store.tables import jobs
from tests.effort import statements
from tests.project import count, sql, working
from tests.test_workflows import declare, settled
from tests.waiting import wait_until


@pytest.fixture
def t(app):
    return declare(app)


def claim_ready(app, claim):
    def take(connection):
        ready = jobs.select().with_only_columns(*JOB_COLUMNS).where(jobs.c.state == "ready")
        found = [job_from(row) for row in connection.execute(ready.order_by(jobs.c.seq))]
        app.database.dialect.take(connection, Claimant(1, claim), found)
        return found

    return app.database.transaction(take)


def succeed(app, *pairs):
    app.database.autocommit(settling.settle, [(job, Succeeded(result)) for job, result in pairs])


def test_a_workflow_is_enqueued_with_its_transaction(app, t):
    engine = create_engine(app.database.url)
    for end, rows in [("rollback", 0), ("commit", 4)]:
        with engine.connect() as connection:
            connection.begin()
            connection.exec_driver_sql("DELETE FROM potatoq_pauses")
            result = chord([t.echo.s(1), t.echo.s(2)], t.echo.s()).apply_async(using=connection)
            assert app.results.read_many([result.id, result.parent.id]) == {}
            getattr(connection, end)()
        assert count(app) == rows
    engine.dispose()


def test_a_workflow_follows_a_bound_session_and_its_savepoints(app, t):
    engine = create_engine(app.database.url)
    sessions = bind_session(sessionmaker(engine))
    with pytest.raises(ZeroDivisionError), sessions.begin():
        chord([t.record.si("dropped")], t.record.s()).apply_async(link_error=t.record.s())
        raise ZeroDivisionError
    with sessions.begin() as session:
        savepoint = session.begin_nested()
        (t.record.si("dropped") | t.record.s()).delay()
        savepoint.rollback()
        (t.echo.s("kept") | t.record.s()).delay()
    engine.dispose()
    assert count(app) == 2
    with working(app):
        settled(app)
    assert t.seen == [("kept",)]


def test_retrying_dead_members_resumes_the_workflow_though_history_was_pruned(app, t):
    header = [t.echo.s(1), t.fragile.s("boom"), t.echo.s("boom") | t.fragile.s() | t.echo.s()]
    result = chord(header, t.record.s()).apply_async(link_error=t.record.si("failed"))
    app.conf.result_expires = 0.1
    with working(app):
        wait_until(lambda: result.parent.counts() == (3, 1, 2) and t.seen)
        assert result.state == "FAILURE"
        wait_until(lambda: count(app, "potatoq_history") == 0)
        t.broken.clear()
        assert app.jobs.retry(state="dead") == 2
        settled(app)
    assert t.seen == [("failed",), ([1, "boom", "boom"],)]
    assert count(app, "potatoq_parts") == 0


def test_a_death_fails_only_the_steps_that_depend_on_it(app, t):
    slow = t.echo.s(1).set(countdown=3600) | group(t.echo.s() | t.echo.s())
    result = group(slow, t.fragile.s("boom") | group(t.echo.s(), t.echo.s())).delay()
    with working(app):
        wait_until(result.failed)
    healthy, doomed = result.results
    assert [each.state for each in (healthy, *healthy.results)] == ["PENDING"] * 2
    assert [each.state for each in (doomed, *doomed.results)] == ["FAILURE"] * 3


def test_revoking_a_workflow_that_has_lost_a_member_ends_the_others(app, t):
    result = chord([t.echo.s(1), t.echo.s(2) | t.echo.s()], t.echo.s()).delay()
    assert result.parent.results[0].revoke()
    assert (result.state, count(app)) == ("REVOKED", 2)
    assert result.revoke()
    assert (count(app), result.revoke()) == (0, False)


def test_a_step_that_is_running_when_its_workflow_is_revoked_cannot_expand(app, t):
    begun, revoked = threading.Event(), threading.Event()

    @app.task(bind=True)
    def late(self):
        begun.set()
        revoked.wait(60)
        raise self.replace(t.record.s("replacement"))

    result = chord([late.s()], t.record.s()).delay()
    with working(app):
        try:
            assert begun.wait(30)
            assert result.revoke()
        finally:
            revoked.set()
        settled(app)
    assert (result.state, t.seen) == ("REVOKED", [])


def test_revoking_a_workflow_leaves_nothing_pending(app, t):
    header = [t.echo.s(1), t.fragile.s("boom"), t.echo.s(2).set(countdown=3600) | t.echo.s()]
    result = (chord(header, t.echo.s()) | t.echo.s()).apply_async(link=t.record.s())
    members = GroupResult(result.parent.parent.id, app)
    with working(app):
        wait_until(lambda: members.counts() == (3, 1, 1))
    assert app.AsyncResult(result.id).revoke()
    assert (count(app), count(app, "potatoq_parts"), t.seen) == (0, 0, [])
    assert members.counts() == (3, 1, 0)
    assert [member.state for member in members.results] == ["SUCCESS", "REVOKED", "REVOKED"]
    with pytest.raises(TaskRevokedError):
        result.get(30)

    assert group(t.echo.s(1), t.echo.s(2)).on_error(t.record.s()).delay().revoke()
    assert count(app) == 0


def test_a_step_that_ends_without_a_result_revokes_all_that_wait_for_it(app, t):
    first = t.echo.s(1).set(task_id="first")
    long = chain(first, *(t.echo.s() for _ in range(1100))).delay()
    assert app.AsyncResult("first").revoke()
    assert (long.state, count(app)) == ("REVOKED", 0)

    expired = chord([t.echo.s(1).set(expires=-1), t.echo.s(2)], t.record.s()).delay()
    with working(app):
        settled(app)
    assert (expired.state, t.seen) == ("REVOKED", [])


def test_a_member_that_is_reported_twice_counts_once(app, t):
    result = chord([t.echo.s(n) for n in range(3)], t.echo.s()).delay()
    stale = claim_ready(app, 1)
    sql(app, "UPDATE potatoq_jobs SET state = 'ready', claim = NULL WHERE state = 'running'")
    a, b, c = claim_ready(app, 2)
    succeed(app, (stale[2], '"stale"'))
    succeed(app, (stale[0], "0"), (a, "0"))
    succeed(app, (a, "0"))
    assert result.parent.counts() == (3, 1, 0)
    together = [threading.Thread(target=succeed, args=(app, pair)) for pair in [(b, "1"), (c, "2")] * 2]
    for thread in together:
        thread.start()
    for thread in together:
        thread.join()
    assert sql(app, "SELECT state, input FROM potatoq_jobs") == [("ready", "[0,1,2]")]


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_the_last_two_members_release_the_body_though_neither_sees_the_other_end(app, t):
    chord([t.echo.s(0), t.echo.s(1)], t.echo.s()).delay()
    first, second = claim_ready(app, 1)
    with ThreadPoolExecutor() as threads:

        def overlap(connection):
            settling.settle(connection, [(first, Succeeded("0"))])
            with statements(app) as sent:
                other = threads.submit(succeed, app, (second, "1"))
                wait_until(lambda: any("pending" in statement for statement, _ in sent))
            assert not wait([other], timeout=0.1).done
            return other

        app.database.transaction(overlap).result(30)
    assert sql(app, "SELECT state, input FROM potatoq_jobs") == [("ready", "[0,1]")]


def test_a_repeated_id_does_not_disturb_the_first_jobs_link(app, t):
    for label in ("first", "repeat"):
        t.echo.apply_async((label,), task_id="once", link=t.record.s())
    with working(app):
        settled(app)
    assert t.seen == [("first",)]


def test_a_steps_countdown_starts_when_it_is_released(app, t):
    (t.echo.s(1) | t.echo.s().set(countdown=3600, queue="later")).apply_async(priority=3)
    sql(app, "UPDATE potatoq_jobs SET run_at = enqueued_at")
    succeed(app, (claim_ready(app, 1)[0], "1"))
    (head,) = app.database.autocommit(app.database.dialect.heads, [app.name])
    assert (head.stream.queue, head.stream.priority, head.wait > 3000) == ("later", 3, True)


def test_results_too_large_to_join_fail_the_group_alone(app, t, monkeypatch):
    monkeypatch.setattr(workflow, "MAX_GROUP_BYTES", 100)
    result = chord([t.echo.s("x" * 60), t.echo.s("y" * 60)], t.echo.s().on_error(t.record.si("big"))).delay()
    with working(app):
        with pytest.raises(EncodeError, match="return ids"):
            result.get(30)
        wait_until(lambda: t.seen == [("big",)])


def test_a_transactional_task_is_a_step_like_any_other_but_cannot_be_replaced(app, t):
    @app.task(transactional=True, bind=True, ignore_result=True)
    def double(self, session, value):
        return value * 2 if value else self.replace(t.echo.s())

    with working(app):
        assert chord([t.echo.s(1) | double.s(), double.s(2)])(t.echo.s()).get(30) == [2, 4]
        with pytest.raises(ConfigurationError, match="is transactional"):
            (double.s(0) | t.echo.s()).delay().get(30)


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_chords_body_runs_once_though_members_run_twice(project, mishap):
    tasks = project.load("flows", worker_lost_after=2)
    result = (tasks.expand.s(500) | tasks.body.s()).delay()
    victim = project.start()
    project.wait_for("at the gate")
    # While we hold SQLite's one write lock, the victim can't be frozen with it.
    project.app.database.transaction(lambda _: victim.signal_all(mishap))
    project.start()
    project.wait_for("at the gate", times=2, n=99)
    project.open_gate()
    victim.signal_all(signal.SIGCONT)
    assert result.get(90) == sum(range(500))
    settled(project.app)
    assert [note["results"] for note in project.notes("body")] == [list(range(500))]
