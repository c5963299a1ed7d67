"""`app.jobs`: seeing jobs, explaining them and repairing them."""

import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine, text

from potatoq_sa import Limit, Potatoq, Snooze, chain, chord
from potatoq_sa.api.doctor import examine
from potatoq_sa.exceptions import ConfigurationError
from potatoq_sa.model.masking import MASK
from potatoq_sa.model.views import Count, Paused
from potatoq_sa.store import browsing, repairing
from tests.effort import statements
from tests.project import ROOT, count, sql, working
from tests.test_docs import blocks
from tests.waiting import wait_until


@pytest.fixture
def settings(settings):
    """A job that only a broker holds has no row to look at."""
    return settings | {"broker": None}


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def every(app, **options):
    found, cursor = [], None
    while True:
        page = app.jobs.list(cursor=cursor, **options)
        found += page.jobs
        if not (cursor := page.next_cursor):
            return found


def ids(jobs):
    return [job.id for job in jobs]


def reaches(app, result, state):
    return wait_until(lambda: (job := app.jobs.get(result.id)) and job.state == state and job)


def says(app, result, words):
    wait_until(lambda: words in app.jobs.explain(result.id))


def bury(app, task, error):
    sql(
        app,
        "UPDATE potatoq_jobs SET state = 'dead', error = :error WHERE task = :task",
        task=task,
        error=error,
    )


def test_every_state_is_listed_counted_and_shown(app, gate):
    @app.task(name="work", bind=True)
    def work(self, how):
        if how == "fail":
            raise ValueError("50% of no_luck")
        if how == "hang":
            self.update_state(state="HALFWAY", meta={"done": 5, "token": "hush"})
            gate.wait(60)
        return {"how": how}

    with working(app, queues="default"):
        try:
            results = {
                "succeeded": work.delay("pass"),
                "dead": work.delay("fail"),
                "running": work.delay("hang"),
                "ready": work.apply_async(["pass"], queue="elsewhere"),
                "scheduled": work.apply_async(["pass"], countdown=3600),
                "revoked": work.apply_async(["pass"], countdown=3600),
            }
            assert app.jobs.cancel(results["revoked"].id) == 1
            jobs = {state: reaches(app, result, state) for state, result in results.items()}
            for state, result in results.items():
                assert ids(app.jobs.list(state=state).jobs) == [result.id]
                assert app.jobs.count(state=state) == Count(1)
            assert sorted(ids(every(app, limit=1))) == sorted(ids(results.values()))
            assert jobs["succeeded"].result == {"how": "pass"}
            assert [attempt.summary for attempt in jobs["dead"].attempts] == ["ValueError: 50% of no_luck"]
            progress = wait_until(lambda: app.jobs.get(results["running"].id).progress)
            assert (progress.state, progress.info) == ("HALFWAY", {"done": 5, "token": MASK})

            (worker,) = app.jobs.workers()
            assert (worker.state, worker.busy, ids(worker.running)) == ("alive", 1, [results["running"].id])
            assert worker.name == jobs["running"].worker
            assert f"running on {worker.name}" in app.jobs.explain(results["running"].id)
            default, elsewhere = app.jobs.queues()
            assert (default.ready, default.scheduled, default.dead) == (Count(0), Count(1), Count(1))
            assert (default.running, default.lag, default.served) == (1, 0, True)
            assert (elsewhere.ready, elsewhere.served) == (Count(1), False)
            assert elsewhere.lag > 0
            assert app.jobs.delete(results["running"].id) == 0
        finally:
            gate.set()
    assert app.jobs.workers()[0].state == "stopped"
    minutes = app.jobs.activity(5)
    assert len(minutes) == 5
    assert (sum(each.succeeded for each in minutes), sum(each.failed for each in minutes)) == (2, 1)

    assert ids(app.jobs.list(error="50% OF no_").jobs) == [results["dead"].id]
    assert app.jobs.count(error="5%luck") == app.jobs.count(error="no_l_ck") == Count(0)
    assert app.jobs.count(queue="elsewhere") == Count(1)
    assert app.jobs.count(since=timedelta(hours=1)) == Count(6)
    assert app.jobs.count(until=timedelta(hours=1)) == Count(0)
    assert ids(app.jobs.list(since=datetime.now(UTC) + timedelta(minutes=30)).jobs) == [
        results["scheduled"].id
    ]
    assert app.jobs.get("nothing") is None
    assert "no record" in app.jobs.explain("nothing")
    assert app.jobs.delete(task="work") == 3
    assert app.jobs.delete(results["revoked"].id) == 1
    assert app.jobs.delete(state="succeeded") == 2
    assert count(app) == count(app, "potatoq_history") == 0


def test_pages_miss_and_repeat_nothing_however_little_one_call_scans(app, monkeypatch):
    monkeypatch.setattr(browsing, "SCAN", 6)
    monkeypatch.setattr(repairing, "BATCH", 4)
    tasks = [app.task(name=name)(lambda n: None) for name in ("a", "b", "c")]
    made = [ids(task.delay_many([(n,) for n in range(9)])) for task in tasks for _ in range(2)]
    everything = [id for batch in made for id in batch]
    assert ids(every(app, state="ready", limit=7)) == everything
    assert app.jobs.count(state="ready", cap=20) == Count(20, capped=True)
    assert app.jobs.count(state="ready", cap=54) == Count(54)

    for name in "abc":
        bury(app, name, f"KeyError: {name}")
    first = app.jobs.list(state="dead", task="a")
    assert (first.jobs, first.partial) == ([], True)
    assert ids(every(app, state="dead", task="a", limit=5)) == everything[17::-1]
    assert app.jobs.count(state="dead", task="a", cap=3) == Count(0, capped=True)

    seen = []
    assert app.jobs.retry(task="a", on_progress=seen.append) == seen[-1] == 18
    assert len(set(seen)) > 2
    assert app.jobs.cancel(task="a") == 18
    assert sorted(ids(every(app, state="revoked", limit=5))) == sorted(everything[:18])
    assert app.jobs.delete(state="revoked") == 18
    assert count(app) == 36


def test_a_retried_job_starts_afresh_and_keeps_its_attempts(app):
    runs = []

    @app.task(autoretry_for=(OSError,), max_retries=1, default_retry_delay=0, retry_backoff=False)
    def flaky():
        runs.append(1)
        if len(runs) < 4:
            raise OSError("down")

    with working(app):
        result = flaky.delay()
        assert reaches(app, result, "dead").retries == 1
        assert "OSError: down" in app.jobs.explain(result.id)
        assert app.jobs.cancel(result.id) == 0
        assert app.jobs.retry(result.id) == 1
        assert len(reaches(app, result, "succeeded").attempts) == 3
        assert app.jobs.retry(result.id) == 0
        assert ids(app.jobs.list(error="down").jobs) == [result.id]

        later = flaky.apply_async(countdown=3600)
        assert "It is due at" in app.jobs.explain(later.id)
        assert app.jobs.retry(task=flaky.name) == 0
        assert app.jobs.retry(later.id) == 1
        reaches(app, later, "succeeded")


def test_an_error_group_selects_exactly_its_jobs(app):
    task = app.task(name="a")(lambda: None)
    task.delay_many([()] * 3)
    bury(app, "a", "KeyError: 12")
    sql(app, "UPDATE potatoq_jobs SET error = 'KeyError: 1' WHERE id = :id", id=app.jobs.list().jobs[0].id)
    large, small = app.jobs.errors()
    assert [(group.error, group.count) for group in (large, small)] == [
        ("KeyError: 12", Count(2)),
        ("KeyError: 1", Count(1)),
    ]
    assert app.jobs.delete(task=small.task, error_is=small.error) == 1
    assert app.jobs.errors() == [large]


def test_messages_that_vary_make_one_group(app):
    task = app.task(name="a")(lambda: None)
    errors = [*(f"KeyError: order {n}" for n in range(4)), "KeyError", "KeyErrors: 1", "keyerror: 1"]
    for error, result in zip(errors, task.delay_many([()] * len(errors)), strict=True):
        sql(
            app,
            "UPDATE potatoq_jobs SET state = 'dead', error = :error WHERE id = :id",
            error=error,
            id=result.id,
        )
    varied, *others = app.jobs.errors()
    assert (varied.error_type, varied.messages, varied.count) == ("KeyError", 5, Count(5))
    assert app.jobs.retry(**varied.filters) == 5
    assert app.jobs.errors() == others
    assert [app.jobs.count(**group.filters) for group in others] == [Count(1)] * 2


def test_the_manuals_example_retries_one_kind_of_error(app):
    for name, error in [("a", "ConnectionError: refused"), ("b", "KeyError: 7")]:
        app.task(name=name)(lambda: None).delay()
        bury(app, name, error)
    [example] = blocks(ROOT / "docs/operations.md", "python")
    exec(example, {"app": app})
    assert {job.task: job.state for job in every(app)} == {"a": "ready", "b": "dead"}


def test_deleting_a_stuck_order_runs_none_of_it(app):
    runs = []

    @app.task(ordered_by="key")
    def ordered(key, number):
        runs.append(number)
        raise ValueError

    with working(app):
        ordered.delay_many([(1, number) for number in range(3)])
        wait_until(lambda: [app.jobs.count(state=state).value for state in ("dead", "waiting")] == [1, 2])
        ready = []
        deleted = app.jobs.delete(
            task=ordered.name, on_progress=lambda _: ready.append(app.jobs.count(state="ready").value)
        )
    assert (deleted, runs, set(ready)) == (3, [0], {0})


def test_a_chords_body_names_the_members_that_it_waits_for(app):
    member = app.task(name="member")(lambda number: 1 / number)
    body = app.task(name="body")(lambda results: None)
    result = chord([member.s(number) for number in range(3)], body.s()).apply_async()
    assert app.jobs.explain(result.id) == "It is waiting for 3 more of its group's jobs to finish."
    with working(app):
        [dead] = wait_until(lambda: app.jobs.list(state="dead").jobs)
        says(app, result, f"1 more of its group's jobs. Job {dead.id} of its workflow is dead")
    steps = every(app, workflow=result.id, limit=1)
    assert [step.state for step in steps] == ["waiting", "waiting", "dead", "succeeded", "succeeded"]


def test_another_apps_jobs_are_out_of_reach(app, settings):
    other = Potatoq("billing", **settings)
    theirs = other.task(name="a")(lambda: None).delay()
    anyones = other.send_task("a")
    other.close()
    assert ids(app.jobs.list().jobs) == [anyones.id]
    assert app.jobs.get(theirs.id) is None
    assert app.jobs.cancel(theirs.id) == app.jobs.delete(theirs.id) == 0
    bury(app, "a", "KeyError")
    assert app.jobs.retry(state="dead") == app.jobs.delete(task="a") == 1
    assert sql(app, "SELECT id, state FROM potatoq_jobs") == [(theirs.id, "dead")]


@pytest.mark.backends("sqlite")
def test_a_careless_call_is_refused_and_changes_nothing(app):
    result = app.task(name="a")(lambda: None).delay()
    for options, complaint in [
        ({}, "Say which jobs"),
        ({"id": None, "task": None}, "Say which jobs"),
        ({"task": ""}, "task must be"),
        ({"error": " "}, "error must be"),
        ({"state": []}, "state must be"),
        ({"state": "failed"}, "one of running"),
        ({"state": "running"}, "Can't delete running"),
        ({"taks": "a"}, "Did you mean 'task'"),
        ({"since": datetime(2030, 1, 1)}, "time zone"),
        ({"id": result.id, "task": "a"}, "not both"),
    ]:
        with pytest.raises(ConfigurationError, match=complaint):
            app.jobs.delete(**options)
    assert app.jobs.delete([]) == 0
    for cursor in ("?", "é", "WyJyZWFkeSIsMSwxXQ=="):
        with pytest.raises(ConfigurationError, match="cursor must be"):
            app.jobs.list(cursor=cursor)
    assert count(app) == 1


@pytest.mark.backends("sqlite")
def test_secrets_are_masked_wherever_they_are(app):
    @app.task
    def sign_in(user, password, extra=None, *tokens): ...

    @app.task
    def pair(first, api_key, note): ...

    nested = {"deep": [{"Authorization": "hush", 1: "shown"}], "url": "postgresql://u:hush@db/x"}
    nested["link"] = "https://example.com/reset?page=2&token=hush#top"
    plain = sign_in.delay("ann", "hush", nested, "hush", "hush")
    sign_in.delay(user="ann", password="hush")
    sign_in.delay("ann" * 5000, "hush")
    app.send_task("unknown.here", ["hush", 7], {"accessToken": "hush"})
    chain(sign_in.s("ann", "hush"), pair.s("hush", "x")).apply_async()
    sql(app, "INSERT INTO potatoq_jobs (task, payload, meta) VALUES ('broken', '{\"password\": \"hush', '?')")
    listed = every(app)
    assert len(listed) == 7
    assert "hush" not in repr([listed, [app.jobs.get(job.id) for job in listed]])
    assert app.jobs.get(plain.id).args[:2] == ["ann", MASK]
    assert f"page=2&token={MASK}#top" in repr(app.jobs.get(plain.id).args)
    assert "shown" in repr(app.jobs.get(plain.id).args)


def test_pauses_hold_jobs_and_explain_says_why_one_waits(app):
    task = app.task(name="a")(lambda: None)
    app.jobs.pause(queue="default")
    app.jobs.pause(task="a")
    result, astray = task.delay(), task.apply_async(queue="reports")
    assert app.jobs.paused() == [Paused("queue", "default", None), Paused("task", "a", None)]
    assert app.jobs.queues()[0].paused
    stranger = app.send_task("b", queue="open")
    assert app.jobs.explain(stranger.id) == "No worker is running. Start one."
    with working(app, queues="default,open"):
        assert "knows the task 'b'" in app.jobs.explain(stranger.id)
        assert app.jobs.explain(result.id) == "Its queue 'default' is paused until it is resumed."
        assert app.jobs.resume(queue="default")
        assert app.jobs.explain(result.id) == "Its task 'a' is paused until it is resumed."
        faults = " ".join(finding.message for finding in examine(app) if finding.fix)
        assert all(words in faults for words in ("queue 'reports'", "task 'a' is paused", "task 'b'"))
        assert app.jobs.resume(task="a")
        reaches(app, result, "succeeded")
        assert "No worker serves its queue 'reports'" in app.jobs.explain(astray.id)
        assert not app.jobs.resume(task="a")
        assert app.jobs.cancel([astray.id, stranger.id]) == 2
        assert [finding for finding in examine(app) if finding.fix] == []


def test_explain_names_the_limit_or_the_job_in_the_way(app, gate):
    @app.task(concurrency=1)
    def narrow():
        gate.wait(60)

    @app.task(rate_limit="1/h")
    def slow(): ...

    @app.task(concurrency=Limit(1, per="tenant"))
    def throttled(tenant):
        raise Snooze(3600, pause=True)

    @app.task(ordered_by="key")
    def ordered(key, fail):
        assert not fail

    with working(app):
        try:
            second = [task.delay_many([()] * 2)[1] for task in (narrow, slow)]
            held = throttled.delay_many([(1,), (1,)])[1]
            dead, behind = ordered.delay_many([(1, True), (1, False)])
            says(app, second[0], "concurrency limit: 1 of 1")
            says(app, second[1], "rate limit of 1 in 1 h")
            says(app, held, "Its key is paused for another")
            says(app, behind, f"behind job {dead.id} of the same key, which is dead")
            wait_until(lambda: ids(app.jobs.list(state="waiting").jobs) == [behind.id])
            assert app.jobs.delete(dead.id) == 1
            reaches(app, behind, "succeeded")
        finally:
            gate.set()


def test_repairs_carry_through_a_workflow(app):
    broken = [True]

    @app.task
    def first():
        assert not broken
        return 1

    @app.task
    def second(value):
        return value + 1

    with working(app):
        doomed, mended = (chain(first.s(), second.s()).apply_async() for _ in range(2))
        wait_until(lambda: app.jobs.count(state="dead", task=first.name) == Count(2))
        steps = app.jobs.list(workflow=doomed.id).jobs
        assert [(job.task, job.state) for job in steps] == [(second.name, "waiting"), (first.name, "dead")]
        assert f"job {steps[1].id}" in app.jobs.explain(doomed.id)
        assert len(every(app, state="waiting", limit=1)) == 2
        assert app.jobs.delete(steps[1].id) == 1
        assert app.jobs.get(doomed.id).state == "revoked"
        broken.clear()
        assert app.jobs.retry(workflow=mended.id) == 1
        assert reaches(app, mended, "succeeded").result == 2


@pytest.mark.backends("postgres")
def test_the_doctor_finds_an_old_transaction(app):
    engine = create_engine(app.database.url.set(drivername="postgresql+psycopg"))
    with engine.begin() as connection:
        pid = connection.scalar(text("SELECT pg_backend_pid(), txid_current(), 'hush'"))
        findings = examine(app, old_after=0)
    engine.dispose()
    (fault,) = [finding for finding in findings if finding.fix]
    assert f"pg_terminate_backend({pid})" in fault.fix
    assert "hush" not in repr(findings)
    assert "LISTEN works" in repr(findings)


@pytest.mark.backends("postgres")
def test_behind_a_pooler_the_doctor_says_that_workers_poll(app, settings, pgbouncer):
    app.task(name="a")(lambda: None).apply_async(countdown=3600)
    pooled = Potatoq("shop", database=pgbouncer.url_for(settings["database"]))
    faults = {finding.check: finding.fix for finding in examine(pooled) if finding.fix}
    assert pooled.jobs.count() == Count(1)
    pooled.close()
    assert "not through a pooler" in faults["listen"]


@pytest.mark.backends("postgres")
def test_jobs_put_off_for_ever_are_listed_and_can_be_run(app, monkeypatch):
    monkeypatch.setattr(repairing, "BATCH", 2)
    task = app.task(name="a")(lambda: None)
    parked = ids(task.delay_many([()] * 3))
    sql(app, "UPDATE potatoq_jobs SET run_at = 'infinity', error = 'KeyError'")
    soon = task.apply_async(countdown=3600)
    assert ids(every(app, limit=1)) == [soon.id, *parked]
    assert ids(every(app, limit=1, error="key")) == parked
    assert "due at 9999" in app.jobs.explain(parked[0])
    assert app.jobs.queues()[0].scheduled == Count(4)
    assert app.jobs.retry(state="scheduled") == 4


def add_backlog(app, numbers):
    """A row of every kind for each number, a millisecond apart."""
    source = (
        f"WITH RECURSIVE numbers(n) AS (SELECT {numbers.start} UNION ALL"
        f" SELECT n + 1 FROM numbers WHERE n < {numbers.stop - 1}) SELECT"
    )

    def moment(seconds):
        micros = f"({int(time.time() + seconds) * 10**6} + n * 1000)"
        return micros if app.database.dialect.name == "sqlite" else f"to_timestamp({micros} / 1e6)"

    past, future = moment(-600), moment(86_400)
    for state, due, workflow, key in [
        ("ready", past, "NULL", "'k' || n"),
        ("ready", past, "'large'", "NULL"),
        ("ready", future, "NULL", "NULL"),
        ("dead", past, "NULL", "NULL"),
        ("waiting", past, "'z' || n", "NULL"),
        ("behind", past, "NULL", "'z'"),
    ]:
        sql(
            app,
            "INSERT INTO potatoq_jobs (app, queue, task, route, payload, state, run_at, enqueued_at,"
            f" workflow, order_key) {source} 'shop', 'default', 'a', 1, '{{}}', '{state}', {due}, {past},"
            f" {workflow}, {key} FROM numbers",
        )
    sql(
        app,
        "INSERT INTO potatoq_history (seq, finished_at, enqueued_at, retries, priority, state, app, queue,"
        f" task, id, payload, workflow) {source} -n, {past}, {past}, 0, 0, 'succeeded', 'shop', 'default',"
        " 'a', n, '{}', 'large' FROM numbers",
    )


@contextmanager
def effort(connection, spent):
    """Appends the pages and rows that PostgreSQL read, or the steps that SQLite took."""
    if connection.dialect.name == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)
        yield
        connection.connection.set_progress_handler(None, 0)
        spent.append((len(steps),))
        return
    so_far = text(
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)), sum(pg_stat_get_xact_blocks_fetched(oid))"
        " FROM pg_class WHERE relname LIKE 'potatoq%'"
    )
    before = connection.execute(so_far).one()
    yield
    spent.append(tuple(b - a for a, b in zip(before, connection.execute(so_far).one(), strict=True)))


@pytest.mark.backends("postgres", "sqlite")
def test_a_repair_reads_no_more_for_each_job_when_there_are_many_queues(app, monkeypatch):
    task = app.task(lambda: None, name="task")
    monkeypatch.setattr(repairing, "BATCH", 10)
    for queue in range(20):
        task.delay_many([()] * 25, queue=f"q{queue}")
    with statements(app) as sent:
        assert app.jobs.delete(state="ready") == 500
    batches = 20 * 3
    assert sum("ORDER BY" in statement and "LIMIT" in statement for statement, _ in sent) < batches + 30


@pytest.mark.backends("postgres", "sqlite")
def test_no_view_works_harder_as_the_tables_grow(app, monkeypatch):
    monkeypatch.setattr(browsing, "SCAN", 100)
    monkeypatch.setattr("potatoq_sa.store.overview.CAP", 50)
    monkeypatch.setattr("potatoq_sa.store.overview._MOST_DEAD", 50)
    searches = [{}, {"task": "b"}, {"queue": "b"}, {"error": "x"}, {"error_type": "X"}]
    searches += [{"workflow": "large"}, {"workflow": "none"}, {"workflow": "large", "task": "b"}]
    searches += [{"since": timedelta(hours=1)}, {"until": timedelta(hours=1)}]
    spent = []

    def measured(work, *args):
        def run(connection):
            with effort(connection, spent):
                return work(connection, *args)

        return app.database.transaction(run)

    def look(depth):
        efforts = {}
        for state in ("running", "ready", "scheduled", "waiting", "dead", "succeeded", "revoked"):
            for filters in searches:
                app.jobs.list(limit=5, state=state, **filters)
                app.jobs.count(state=state, cap=50, **filters)
                efforts[f"{state} {filters}"] = spent[-2:]
            cursor = app.jobs.list(limit=depth, state=state).next_cursor
            app.jobs.list(limit=5, state=state, cursor=cursor)
            efforts[f"a later page of {state}"] = spent[-1:]
        app.jobs.queues(), app.jobs.workers(), app.jobs.errors(), app.jobs.activity(), app.jobs.explain("7")
        return efforts | {"the cluster": spent[-5:]}

    monkeypatch.setattr(app.database, "autocommit", measured)
    add_backlog(app, range(200))
    small = look(10)
    add_backlog(app, range(200, 4000))
    for statistics in ("stale", "fresh"):
        for name, large in look(1000).items():
            for before, after in zip(sum(small[name], ()), sum(large, ()), strict=True):
                assert after <= 2 * before + 30, (statistics, name, small[name], large)
        sql(app, "ANALYZE")
