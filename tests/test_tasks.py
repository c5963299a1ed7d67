"""Enqueueing, running, retrying and reading results, on every backend."""

import asyncio
import logging
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from potatoq_sa import Potatoq, Snooze
from potatoq_sa.exceptions import (
    ConfigurationError,
    EncodeError,
    MalformedPayload,
    MaxRetriesExceededError,
    NotRegistered,
    TaskRevokedError,
    UnknownArguments,
)
from potatoq_sa.model.failure import Failure
from tests.project import count, sql, working
from tests.waiting import wait_until


@dataclass
class Total:
    amount: Decimal
    at: datetime


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


def test_every_way_to_enqueue_runs_sync_and_async_tasks(app):
    @app.task
    def add(a: int, b: int = 0) -> int:
        return a + b

    @app.task
    async def total(amount: Decimal, at: datetime) -> Total:
        await asyncio.sleep(0)
        return Total(amount, at)

    async def from_async_code():
        results = [await add.adelay(5), await add.aapply_async((6,)), *await add.adelay_many([(7,), (8,)])]
        return [await result.aget(30) for result in results]

    moment = datetime(2027, 1, 4, tzinfo=UTC)
    with working(app):
        results = [
            add.delay(1),
            add.delay_on_commit(1, b=1),
            add.apply_async([1], {"b": 2}),
            app.send_task(add.name, [2, 2]),
            *add.delay_many((n, 5) for n in range(300)),
        ]
        assert [result.get(30) for result in results] == [1, 2, 3, 4, *range(5, 305)]
        assert asyncio.run(from_async_code()) == [5, 6, 7, 8]
        assert total.delay(Decimal("1.10"), moment).get(30) == Total(Decimal("1.10"), moment)
    assert add(1, 2) == 3
    assert count(app) == 0
    assert count(app, "potatoq_history") == 309


def test_a_result_goes_through_its_states(app):
    go = threading.Event()

    @app.task(bind=True)
    def slow(self):
        go.wait(30)
        return [self.request.id, self.request.queue, self.request.headers]

    result = slow.apply_async(headers={"from": "web"})
    assert (result.state, result.ready()) == ("PENDING", False)
    with pytest.raises(TimeoutError, match="still PENDING"):
        result.get(0.01)
    with working(app):
        wait_until(lambda: result.state == "STARTED")
        go.set()
        assert result.get(30) == [result.id, "default", {"from": "web"}]
    assert app.AsyncResult(result.id).state == "SUCCESS"
    assert app.AsyncResult("nothing").state == ("PENDING" if app.conf.broker else "UNKNOWN")


def test_progress_shows_while_the_job_runs(app):
    go = threading.Event()

    @app.task(bind=True)
    def importing(self):
        for done in range(1, 20_001):
            self.update_state(state="PROGRESS", meta={"done": done})
        go.wait(30)
        return "finished"

    with working(app):
        result = importing.delay()
        wait_until(lambda: (result.state, result.info) == ("PROGRESS", {"done": 20_000}))
        go.set()
        assert result.get(30) == result.info == "finished"


def test_ignore_result_leaves_no_history(app):
    ran = []
    task = app.task(lambda: ran.append(1) or object(), name="quiet", ignore_result=True)
    with working(app):
        result = task.delay()
        wait_until(lambda: ran and not count(app))
    assert count(app, "potatoq_history") == 0
    with pytest.raises(ConfigurationError, match="ignore_result"):
        result.get()


def test_higher_priority_goes_first_and_equals_in_order(app):
    ran = []
    task = app.task(lambda n: ran.append(n), name="note")
    for n, priority in enumerate([-1, 3, 9, 3, 9, -1, 0]):
        task.apply_async((n,), priority=priority)
    with working(app, concurrency=1):
        wait_until(lambda: len(ran) == 7)
    assert ran == [2, 4, 1, 3, 6, 0, 5]


def test_a_worker_serves_only_its_queues(app):
    app.conf.task_routes = {"mail.*": {"queue": "emails"}}
    routed = app.task(lambda: "routed", name="mail.send")
    own = app.task(lambda: "own", name="mail.own", queue="reports")
    elsewhere = [own.delay(), routed.apply_async(queue="other")]
    with working(app, queues="emails"):
        assert routed.delay().get(30) == "routed"
        assert [result.state for result in elsewhere] == ["PENDING", "PENDING"]
    with working(app):
        assert [result.get(30) for result in elsewhere] == ["own", "routed"]


def test_many_queues_of_quick_jobs_all_get_an_early_turn(app):
    served = []

    @app.task(priority=1)
    async def note(queue):
        served.append(queue)

    for queue in range(25):
        note.delay_many([(queue,)] * 400, queue=f"q{queue}")
    with working(app):
        wait_until(lambda: len(served) == 10_000, timeout=60)
    assert len(set(served[:5000])) == 25


def test_a_busy_queue_does_not_starve_another(app):
    ran = []
    task = app.task(lambda n: ran.append(n) or time.sleep(0.002), name="note")
    task.delay_many([("busy",)] * 400, queue="busy")
    quiet = task.apply_async(("quiet",), queue="quiet")
    with working(app, concurrency=1):
        quiet.get(30)
    assert ran.index("quiet") < 200


def test_countdown_eta_and_expiry(app):
    task = app.task(lambda: time.time(), name="clock")
    with working(app):
        before = time.time()
        soon = [
            task.apply_async(countdown=0.4),
            task.apply_async(eta=datetime.now(UTC) + timedelta(seconds=0.4)),
        ]
        past = task.apply_async(eta=datetime(2001, 1, 1, tzinfo=UTC))
        later = task.apply_async(countdown=timedelta(days=7))
        expired = task.apply_async(countdown=0.3, expires=0.1)
        assert all(result.get(30) >= before + 0.39 for result in soon)
        assert past.get(30) and task.apply_async(expires=60).get(30)
        with pytest.raises(TaskRevokedError, match="expired"):
            expired.get(30)
        assert later.state == "PENDING"


def test_revoke_cancels_a_waiting_job(app):
    ran = []
    task = app.task(lambda n: ran.append(n), name="note")
    revoked = [task.delay(1), task.apply_async((2,), countdown=60)]
    for result in revoked:
        result.revoke()
    with working(app, concurrency=1):
        task.delay(3).get(30)
        assert [wait_until(result.ready) and result.state for result in revoked] == ["REVOKED"] * 2
    assert ran == [3]


def test_an_exception_is_retried_only_where_the_task_asks(app):
    attempts = []

    @app.task(bind=True, autoretry_for=(ConnectionError,), max_retries=2, retry_backoff=0.01)
    def flaky(self, error: str):
        attempts.append((error, self.request.retries))
        raise {"connection": ConnectionError, "value": ValueError}[error](f"try {self.request.retries}")

    with working(app):
        retried, not_retried = flaky.delay("connection"), flaky.delay("value")
        with pytest.raises(ConnectionError, match="try 2"):
            retried.get(30)
        assert isinstance(not_retried.get(30, propagate=False), ValueError)
    assert sorted(attempts) == [("connection", 0), ("connection", 1), ("connection", 2), ("value", 0)]
    [(state, lines)] = sql(app, "SELECT state, attempts FROM potatoq_jobs WHERE id = :id", id=retried.id)
    assert state == "dead"
    assert [
        f"ConnectionError: try {n}" in each.traceback for n, each in enumerate(Failure.all_in(lines))
    ] == [True] * 3


def test_self_retry_spends_retries_and_snooze_does_not(app):
    snoozes = []

    @app.task(bind=True, max_retries=1)
    async def stubborn(self, how: str):
        if how == "snooze":
            snoozes.append(self.request.retries)
            if len(snoozes) < 4:
                raise Snooze(0.01)
            return "done"
        raise self.retry(
            exc=KeyError("gone") if how == "exc" else None, countdown=60 if how == "later" else 0
        )

    with working(app):
        assert stubborn.delay("snooze").get(30) == "done"
        with pytest.raises(KeyError, match="gone"):
            stubborn.delay("exc").get(30)
        with pytest.raises(MaxRetriesExceededError):
            stubborn.delay("bare").get(30)
        later = stubborn.delay("later")
        wait_until(lambda: later.state == "RETRY")
    assert snoozes == [0, 0, 0, 0]


def test_a_task_can_catch_the_end_of_its_retries(app):
    @app.task(bind=True, max_retries=1)
    def stubborn(self, how, note=None):
        try:
            try:
                raise KeyError("gone")
            except KeyError as error:
                raise self.retry(countdown=0, exc=error if how == "exc" else None) from error
        except (KeyError, self.MaxRetriesExceededError) as error:
            if how == "uncaught":
                raise
            return type(error).__name__, self.request.retries, self.request.args, self.request.kwargs

    with working(app):
        assert stubborn.delay("bare").get(30) == ("MaxRetriesExceededError", 1, ("bare",), {})
        assert stubborn.delay("exc", note=b"a").get(30) == ("KeyError", 1, ("exc",), {"note": b"a"})
        with pytest.raises(KeyError, match="gone"):
            stubborn.delay("uncaught").get(30)


def test_any_exception_fails_its_job_and_nothing_else(app):
    errors = [
        ValueError("a\0b"),
        ValueError("\ud800"),
        Unprintable(),
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        GeneratorExit(),
        StopIteration(),
    ]

    @app.task
    def on_thread(n: int):
        raise errors[n]

    @app.task
    async def on_loop(n: int):
        raise errors[n]

    @app.task
    async def cancels_itself():
        asyncio.current_task().cancel()

    @app.task
    async def fine():
        await asyncio.sleep(0.01)
        return "fine"

    calls = [(n,) for n in range(len(errors))]
    failing = on_thread.delay_many(calls) + on_loop.delay_many(calls)
    cancels_itself.delay()
    with working(app, concurrency=1):
        assert all(isinstance(result.get(30, propagate=False), Exception) for result in failing)
        assert fine.delay().get(30) == "fine"
    assert {result.state for result in failing} == {"FAILURE"}


def test_a_result_that_cannot_be_encoded_is_not_run_again(app):
    ran = []
    task = app.task(lambda: ran.append(1) or object(), name="opaque", autoretry_for=(Exception,))
    with working(app), pytest.raises(EncodeError, match="return value"):
        task.delay().get(30)
    assert ran == [1]


def test_plain_sql_is_a_whole_job_and_broken_json_fails_alone(app):
    ran = []

    @app.task(name="shop.send_receipt", queue="emails")
    def send_receipt(order_id: int):
        ran.append(order_id)

    for payload in ['{"kwargs": {"order_id": 7}}', '{"kwargs": ', '{"args": [8]}']:
        sql(app, "INSERT INTO potatoq_jobs (task, payload) VALUES ('shop.send_receipt', :p)", p=payload)
    with working(app, queues="emails"):
        wait_until(lambda: count(app, where="state <> 'dead'") == 0)
    assert sorted(ran) == [7, 8]
    [(dead,)] = sql(app, "SELECT id FROM potatoq_jobs")
    assert isinstance(app.AsyncResult(dead).info, MalformedPayload)


def test_awkward_and_large_values_arrive_equal(app):
    echo = app.task(lambda value: value, name="echo")
    values = ["a\0b", "tab\tslash\\ 'quote' \"%s\" :name \n 🥔", 2**70, {1: "a"}, b"\xff", "x" * 3_000_000]
    with working(app):
        results = echo.delay_many([(value,) for value in values + values[:2] * 100 + values[-1:] * 4])
        assert [result.get(60) for result in results] == values + values[:2] * 100 + values[-1:] * 4


def test_two_services_leave_each_others_jobs_alone(app, settings):
    other = Potatoq("billing", **settings, result_expires=0.01)
    ours, theirs = app.task(lambda: "ours", name="same"), other.task(lambda: "theirs", name="same")
    other.task(lambda: "by name", name="only.billing")
    with working(app):
        kept = ours.delay()
        kept.get(30)
    waiting, by_name = ours.delay(), app.send_task("only.billing")
    theirs.delay()
    with working(other):
        wait_until(lambda: count(app, "potatoq_jobs", "app <> 'shop'") == 0)
        wait_until(lambda: count(app, "potatoq_history", "app = 'billing'") == 0)
    other.close()
    assert (app.AsyncResult(kept.id).state, waiting.state) == ("SUCCESS", "PENDING")
    assert count(app, where=f"id = '{by_name.id}'") == 0


def test_strange_names_and_arguments_wait_for_a_newer_worker(app, settings):
    newer = Potatoq("shop", **settings)
    app.task(lambda order_id: "old", name="receipt")
    renamed = app.task(lambda: "old name", name="before")
    changed = newer.task(lambda order_id, language="en": language, name="receipt")
    added = newer.task(lambda: "new name", name="after", aliases=["before"])
    results = [changed.delay(1, language="de"), added.delay()]
    with working(app):
        wait_until(lambda: count(app, where="error LIKE 'UnknownArguments%language%' AND retries = 0"))
    assert [result.state for result in results] == ["PENDING", "PENDING"]
    results.append(renamed.delay())
    with working(newer):
        assert [result.get(30) for result in results] == ["de", "new name", "new name"]
    newer.close()


def test_a_job_that_no_worker_ever_knows_is_dead_with_that_reason(app):
    app.conf.unknown_job_timeout = 0.3
    app.task(lambda: None, name="known")
    with working(app):
        nameless, misfit = app.send_task("unheard.of"), app.send_task("known", [1])
        with pytest.raises(NotRegistered, match=r"unheard\.of"):
            nameless.get(30)
        with pytest.raises(UnknownArguments, match="No worker knew"):
            misfit.get(30)


def test_hooks_and_carried_variables(app, caplog):
    tenant, private = ContextVar("tenant"), ContextVar("private", default="clean")
    app.carry(tenant)
    events = []
    app.on_process_start(lambda: events.append("start"))
    app.on_process_stop(lambda: events.append("stop"))
    app.on_enqueue(lambda call: call.headers.update(trace=call.task))
    app.on_dead(lambda request, error: events.append(("dead", request.task, repr(error))))

    @app.around_task
    def watch(request):
        try:
            yield
        except KeyError:
            events.append(("saw", request.headers["trace"], tenant.get()))
            raise

    @app.task(name="whoami")
    async def whoami(fail: bool):
        logging.getLogger("shop").warning("working")
        logging.getLogger("shop").warning("explicit", extra={"tenant": "other"})
        seen = [tenant.get(), private.get()]
        private.set("leaked")
        await asyncio.sleep(0)
        return {}["key"] if fail else seen

    token = tenant.set(42)
    results = [whoami.delay(False), whoami.delay(False), whoami.delay(True)]
    tenant.reset(token)
    with working(app, concurrency=1):
        assert [result.get(30) for result in results[:2]] == [[42, "clean"]] * 2
        wait_until(results[2].ready)
    assert events == ["start", ("saw", "whoami", 42), ("dead", "whoami", "KeyError('key')"), "stop"]
    assert {(record.message, record.tenant) for record in caplog.records if record.name == "shop"} == {
        ("working", 42),
        ("explicit", "other"),
    }


def test_slots_bound_sync_and_async_jobs_together(app):
    running, most = set(), []

    @app.task
    def on_thread(n: int):
        running.add(n)
        most.append(len(running))
        time.sleep(0.02)
        running.remove(n)

    @app.task
    async def on_loop(n: int):
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.02)
        running.remove(n)

    results = [(on_loop if n % 2 else on_thread).delay(n) for n in range(40)]
    with working(app, concurrency=4):
        for result in results:
            result.get(30)
    assert max(most) == 4


def test_a_thousand_waiters_share_one_query(app):
    task = app.task(lambda n: n, name="echo")
    results = task.delay_many([(n,) for n in range(1000)])
    reads = []
    read_many = app.results.read_many
    app.results.read_many = lambda ids: reads.append(len(ids)) or read_many(ids)

    async def wait_for_all():
        return await asyncio.gather(*(result.aget(60) for result in results))

    with working(app):
        assert asyncio.run(wait_for_all()) == list(range(1000))
    assert len(reads) < 200
