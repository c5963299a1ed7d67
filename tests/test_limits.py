"""Concurrency and rate limits, order, uniqueness and pauses."""

import asyncio
import math
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, text

from potatoq_sa import Limit, Potatoq, Snooze
from potatoq_sa.exceptions import ConfigurationError
from tests.project import count, sql, working
from tests.waiting import wait_until


def most_at_once(notes, killed_at, field):
    """An attempt with no end lasted until its process was killed."""
    changes, open_attempts = [], {}
    for note in notes:
        attempt = (note["pid"], note["order"], note["step"])
        if note["event"] == "start":
            open_attempts[attempt] = note
        else:
            del open_attempts[attempt]
        changes.append((note["at"], 1 if note["event"] == "start" else -1, note[field]))
    changes += [(max(killed_at[pid], n["at"] + 1e-9), -1, n[field]) for (pid, *_), n in open_attempts.items()]
    running, most = Counter(), 0
    for _, change, key in sorted(changes, key=lambda each: each[:2]):
        running[key] += change
        most = max(most, running[key])
    return most


@pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
def test_limits_and_order_hold_across_workers_under_kills(project):
    tasks = project.load("limited")
    for _ in range(2):
        project.start(processes=2).ready()
    calls = [(order % 4, order, step) for step in range(10) for order in range(16)]
    tasks.deliver.delay_many(calls[:80])
    for call in calls[80:96]:
        tasks.app.send_task(tasks.deliver.name, call)
    tasks.deliver.delay_many(calls[96:])
    tasks.charge.delay_many([(n,) for n in range(60)])
    tasks.refund.delay_many([(n,) for n in range(60)])

    chance, killed_at = random.Random(6), {}
    for seen in (30, 90, 150):
        pid = chance.choice(project.wait_for("start", seen, timeout=60)[-3:])["pid"]
        with suppress(ProcessLookupError):
            killed_at.setdefault(pid, time.monotonic())
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not count(tasks.app), timeout=90)

    deliveries = project.notes(kind="deliver")
    assert most_at_once(deliveries, killed_at, "key") == 2
    assert most_at_once(deliveries, killed_at, "order") == 1
    assert most_at_once(project.notes(kind="stripe"), killed_at, "key") == 3
    starts = sorted(note["at"] for note in deliveries if note["event"] == "start")
    assert min(later - first for first, later in zip(starts, starts[40:], strict=False)) >= 1
    steps = defaultdict(list)
    for note in project.notes("start", kind="deliver"):
        steps[note["order"]].append(note["step"])
    assert len(steps) == 16
    assert all(seen == sorted(seen) and set(seen) == set(range(10)) for seen in steps.values())


def test_a_rate_holds_for_each_key_after_a_stall(app):
    starts = defaultdict(list)

    @app.task(rate_limit=Limit("3/s", per="tenant"))
    async def call(tenant: str, stall: float = 0):
        starts[tenant].append(time.monotonic())
        time.sleep(stall)  # the two that were claimed with it start late

    results = [call.delay("a", 0.7), *call.delay_many([("a",)] * 5 + [("b",)] * 4)]
    with working(app):
        for result in results:
            result.get(30)
    for times in starts.values():
        assert min(later - first for first, later in zip(times, times[3:], strict=False)) >= 1


def test_keys_take_turns(app):
    ran = []
    task = app.task(lambda tenant: ran.append(tenant), name="send", concurrency=Limit(2, per="tenant"))
    task.delay_many([("big",)] * 3000)
    small = task.delay_many([("small",)] * 5)
    with working(app, concurrency=1):
        for result in small:
            result.get(30)
    assert ran[:12].count("small") == 5


def test_an_open_key_is_found_among_many_closed_ones(app):
    task = app.task(lambda user: user, name="digest", rate_limit=Limit("1/h", per="user"))
    task.delay_many([(user,) for user in range(150)] * 2)
    with working(app, concurrency=4):
        wait_until(lambda: count(app) == 150, timeout=60)
        assert [task.delay(user).get(30) for user in (1000, 1001, 1002)] == [1000, 1001, 1002]
    assert count(app) == 150


def test_order_holds_through_retries_and_behind_a_dead_job(app):
    ran = []

    @app.task(bind=True, ordered_by="order", autoretry_for=(OSError,), retry_backoff=0.05)
    def step(self, order: int, name: str):
        ran.append((order, name))
        if name == "flaky" and self.request.retries < 2:
            raise OSError
        if name == "broken" and ran.count((order, name)) == 1:
            raise ValueError

    first = step.delay_many([(1, "flaky"), (1, "revoked"), (1, "last")])
    retried, deleted = (step.delay_many([(order, "broken"), (order, "after")]) for order in (2, 3))
    first[1].revoke()
    with working(app):
        first[2].get(30)
        wait_until(lambda: retried[0].failed() and deleted[0].failed())
        step.delay(4, "unrelated").get(30)
        assert (retried[1].state, deleted[1].state) == ("PENDING", "PENDING")
        app.jobs.retry(retried[0].id)
        app.jobs.delete(deleted[0].id)
        retried[1].get(30), deleted[1].get(30)
    assert [[name for order, name in ran if order == key] for key in (1, 2, 3)] == [
        ["flaky", "flaky", "flaky", "last"],
        ["broken", "broken", "after"],
        ["broken", "after"],
    ]


@pytest.mark.parametrize("keyed", [True, False])
def test_snooze_with_pause_holds_the_rest_of_the_key_or_task(app, keyed):
    starts = defaultdict(list)

    @app.task(concurrency=Limit(1, per="tenant") if keyed else 1)
    def call(tenant: str):
        starts[tenant].append(time.monotonic())
        if tenant == "throttled" and len(starts[tenant]) == 1:
            raise Snooze(600, pause=True)

    held = call.delay_many([("throttled",)] * 3)
    with working(app):
        wait_until(lambda: count(app, "potatoq_pauses"))
        other = call.delay("other")
        if keyed:
            other.get(30)
        with pytest.raises(TimeoutError):
            (held[1] if keyed else other).get(0.7)
        assert len(starts["throttled"]) == 1
        sql(app, "UPDATE potatoq_pauses SET until = (SELECT min(enqueued_at) FROM potatoq_jobs)")
        held[2].get(30), other.get(30)


def test_snooze_with_pause_holds_the_jobs_that_were_claimed_ahead(app):
    starts = []

    @app.task
    async def call(number: int):
        starts.append(number)
        if number == 200:
            raise Snooze(600, pause=True)

    call.delay_many([(number,) for number in range(1000)])
    with working(app, concurrency=1):
        wait_until(lambda: count(app, "potatoq_pauses") and not count(app, where="state = 'running'"))
    assert starts[-1] == 200


def test_a_paused_queue_or_task_starts_nothing_until_resumed(app):
    mail = app.task(lambda: "mail", name="mail", queue="emails")
    report = app.task(lambda: "report", name="report")
    other = app.task(lambda: "other", name="other")
    app.jobs.pause(queue="emails")
    app.jobs.pause(task="report")
    with working(app):
        held = [mail.delay(), report.delay()]
        assert other.delay().get(30)
        assert [result.state for result in held] == ["PENDING", "PENDING"]
        app.jobs.resume(queue="emails")
        app.jobs.resume(task="report")
        assert [result.get(30) for result in held] == ["mail", "report"]


def test_twins_that_wait_together_run_once(app):
    ran = []

    @app.task(unique=True)
    def index(product_id: int, deep: bool = False):
        ran.append((product_id, deep))
        return len(ran)

    twins = [index.delay(1), index.delay(product_id=1), index.delay(1, False), app.send_task(index.name, [1])]
    twins += index.delay_many([(1,)] * 6000)[-1:]
    others = [index.delay(2), index.delay(1, True)]
    with working(app):
        assert len({result.get(60) for result in twins}) == 1
        for result in others:
            result.get(30)
    assert sorted(ran) == [(1, False), (1, True), (2, False)]


def test_a_started_job_has_no_twins_and_may_retry_beside_one(app):
    started, go, ran = threading.Event(), threading.Event(), []

    @app.task(bind=True, unique="product_id", concurrency=1)
    def index(self, product_id: int, retry: bool):
        ran.append(retry)
        started.set()
        go.wait(30)
        if retry and not self.request.retries:
            raise self.retry(countdown=0)

    for retry, runs in [(False, 2), (True, 2)]:
        started.clear(), go.clear(), ran.clear()
        with working(app):
            first = index.delay(1, retry)
            assert started.wait(30)
            second = index.delay(1, False)
            go.set()
            first.get(30), second.get(30)
        assert len(ran) == runs


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_duplicates_never_fail_or_block_their_transactions(app, isolation):
    ran = []
    index = app.task(lambda n: ran.append(n), name="index", unique=True)
    engine = create_engine(app.database.engine.url, isolation_level=isolation)
    with engine.connect() as one, engine.connect() as two, engine.connect() as three:
        for connection in (one, two, three):
            connection.execute(text("SELECT 1"))
        queued = index.delay(1)
        for connection, numbers in [(one, (1, 2)), (two, (2, 1)), (three, (1, 2))]:
            results = [index.apply_async((n,), using=connection) for n in numbers]
        with working(app):
            queued.get(30)  # it starts before their COMMIT, so it can't stand in for them
        one.rollback(), two.commit(), three.commit()
    with working(app):
        for result in results:
            result.get(30)
    engine.dispose()
    assert sorted(ran) == [1, 1, 2]


def test_debounce_runs_once_after_the_last_call_with_its_arguments(app):
    ran = []
    save = app.task(
        lambda doc, text: ran.append((text, time.time())) or text, name="save", unique="doc", debounce=0.6
    )
    results = [save.delay(1, "a"), save.apply_async((1, "b"), countdown=0.8)]
    last_call = time.time()
    results.append(save.apply_async((1, "c"), countdown=1))
    with working(app):
        assert [result.get(30) for result in results] == ["c"] * 3
        before = time.time()
        assert app.send_task("save", [1, "d"]).get(30) == "d"
    assert [text for text, _ in ran] == ["c", "d"]
    assert ran[0][1] >= last_call + 0.99
    assert ran[1][1] >= before + 0.59


def test_a_repeated_task_id_does_not_run_again(app):
    ran = []
    task = app.task(lambda n: ran.append(n) or n, name="once")
    first, second = (task.apply_async((n,), task_id="invoice-7") for n in (1, 2))
    with working(app):
        assert first.get(30) == second.get(30) == 1
        assert task.apply_async((3,), task_id="invoice-7").get(30) == 1
        assert task.apply_async((4,), task_id="Invoice-7").get(30) == 4
        wait_until(lambda: not count(app))
    assert ran == [1, 4]


def test_jobs_from_plain_sql_or_an_older_release_obey_the_limits(app, settings):
    running, most = [], []

    @app.task(name="sync", concurrency=Limit(1, per="tenant"))
    async def sync(tenant: int):
        running.append(tenant)
        most.append(running.count(tenant))
        await asyncio.sleep(0.02)
        running.remove(tenant)

    older = Potatoq("shop", **settings)
    older.task(lambda tenant: None, name="sync").delay_many([(1,)] * 5)
    older.close()
    sync.delay_many([(1,)] * 5)
    for payload in ['{"kwargs": {"tenant": 1}}'] * 5 + ["broken"]:
        sql(app, "INSERT INTO potatoq_jobs (task, payload) VALUES ('sync', :payload)", payload=payload)
    with working(app):
        wait_until(lambda: len(most) == 15 and count(app, where="state = 'dead'") == 1)
    assert max(most) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": Limit(2, per="tenant")}, "Did you mean 'tenant_id'"),
        ({"ordered_by": "order"}, "ordered_by names no parameter"),
        ({"unique": ["tenant_id", "x"]}, "unique names no parameter"),
        ({"rate_limit": "20 per second"}, "a rate such as '20/s'"),
        ({"rate_limit": math.nan}, "a rate such as"),
        ({"concurrency": 0}, "a whole number from 1"),
        ({"debounce": 5}, "debounce needs unique"),
        ({"concurrency": Limit(4, name="stripe")}, "different values"),
    ],
)
def test_a_bad_limit_is_refused_where_it_is_declared(options, message):
    app = Potatoq("shop")
    app.task(lambda: None, name="charge", concurrency=Limit(3, name="stripe"))
    with pytest.raises(ConfigurationError, match=message):
        app.task(lambda tenant_id: None, name="deliver", **options)
