"""What a broker adds and what it must not take away, on Redis and on RabbitMQ."""

import asyncio
import base64
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pika
import pytest
import redis
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from potatoq_sa import Potatoq, bind_session, transports
from potatoq_sa.api import doctor
from potatoq_sa.exceptions import (
    ConfigurationError,
    EnqueueAfterCommitError,
    MalformedPayload,
    OperationalError,
    TaskRevokedError,
    WorkerLostError,
)
from potatoq_sa.transports.address import Address
from tests.chaos import has_backlog
from tests.conftest import skip_if_missing
from tests.project import ROOT, count, sql, working
from tests.servers import Redis
from tests.servers.proxy import Proxy
from tests.test_docs import blocks
from tests.waiting import wait_until

PAGE = ROOT / "docs" / "brokers.md"

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")  # the bare client's
only_redis = pytest.mark.parametrize("kind", ["redis"])
only_rabbitmq = pytest.mark.parametrize("kind", ["rabbitmq"])


@pytest.fixture(params=["redis", "rabbitmq"])
def kind(request):
    return request.param


@pytest.fixture
def server(request, kind):
    return request.getfixturevalue(f"{kind}_server")


@pytest.fixture
def settings(request, kind, postgres_url):
    return {"database": postgres_url, "broker": request.getfixturevalue(f"{kind}_url")}


@pytest.fixture
def proxy(app, server):
    """The app reaches its broker through this."""
    with Proxy(server) as proxy:
        app.conf.broker = proxy.url_for(app.conf.broker)
        yield proxy


@pytest.fixture
def shop(app):
    """Sessions on the queue's database, which has a table of orders."""
    sql(app, "CREATE TABLE orders (id INTEGER)")
    engine = create_engine(app.conf.database.replace("postgresql://", "postgresql+psycopg://"))
    yield bind_session(sessionmaker(engine))
    engine.dispose()


def check_out(shop, task, n):
    with shop.begin() as session:
        session.execute(text("INSERT INTO orders VALUES (:n)"), {"n": n})
        return task.delay(n)


def noting(app, name="note", **options):
    ran = []
    return app.task(lambda n: ran.append(n), name=name, **options), ran


def key_of(app, queue="default"):
    return Address.parse(app.conf.broker, app.name).of(queue)


@contextmanager
def amqp_channel(server):
    with pika.BlockingConnection(pika.URLParameters(server.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def publish_bare(app, server, *bodies):
    """As the manual tells another language to. The queue must exist."""
    if isinstance(server, Redis):
        with redis.Redis.from_url(server.url) as client:
            for body in bodies:
                client.xadd(key_of(app), {"job": body})
    else:
        with amqp_channel(server) as channel:
            for body in bodies:
                channel.basic_publish("", key_of(app), body, pika.BasicProperties(delivery_mode=2), True)


def forbid_rows(app):
    for table in ("potatoq_jobs", "potatoq_history"):
        sql(app, f"ALTER TABLE {table} ADD CONSTRAINT no_rows CHECK (false)")


# Carrying


def test_the_manuals_example_runs(app, settings, capsys):
    [source] = blocks(PAGE, "python")
    source = source.replace("postgresql://localhost/shop", settings["database"])
    names = {"__name__": "shop"}
    exec(source.replace("redis://localhost:6379/0", settings["broker"]), names)
    with closing(names["app"]), working(names["app"]):
        wait_until(lambda: "Viewed /pricing" in capsys.readouterr().out)


def test_a_backlog_waits_in_the_broker_and_each_job_runs_once(app):
    kept, ran = noting(app)
    quiet = app.task(lambda n: ran.append(n), name="quiet", ignore_result=True)
    kept.delay_many([(n,) for n in range(2500)])
    quiet.delay_many([(n,) for n in range(2500, 5000)])
    assert count(app) == 0 and has_backlog(app)
    with working(app):
        wait_until(lambda: len(ran) >= 5000)
    assert sorted(ran) == list(range(5000))
    assert (count(app), count(app, "potatoq_history"), has_backlog(app)) == (0, 2500, False)


@only_redis
def test_a_broker_works_beside_sqlite(settings, sqlite_url, server):
    with closing(Potatoq("shop", database=sqlite_url, broker=settings["broker"])) as app:
        app.migrate()
        echo = app.task(lambda n: n, name="echo")
        failing = app.task(lambda: 1 / 0, name="failing", ignore_result=True)
        results = echo.delay_many([(n,) for n in range(50)])
        publish_bare(app, server, b"junk", json.dumps({"task": "echo", "id": results[0].id}))
        failing.delay()
        with working(app):
            assert [result.get(30) for result in results] == list(range(50))
            wait_until(lambda: count(app, where="state = 'dead'") == 2)
        assert (count(app), count(app, "potatoq_history")) == (2, 50)


def test_threads_publish_side_by_side_to_a_new_queue(app):
    task, ran = noting(app, ignore_result=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(task.delay, range(200)))
    assert count(app) == 0
    with working(app):
        wait_until(lambda: len(ran) >= 200)
    assert sorted(ran) == list(range(200))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(app):
    app.conf.outbox = False
    task, ran = noting(app)
    task.delay("before")
    if not (child := os.fork()):
        try:
            task.delay("child")
            app.destination.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    task.delay("after")
    with working(app, concurrency=1):
        wait_until(lambda: len(ran) == 3)
    assert ran == ["before", "child", "after"]


def test_a_worker_with_no_queues_finds_those_that_no_task_declares(app):
    task = app.task(lambda: "found", name="anywhere")
    earlier = task.apply_async(queue="earlier")
    with working(app):
        results = [earlier, task.apply_async(queue="later"), task.apply_async(queue="é" * 100)]
        results.append(task.apply_async(queue="🥔" * 100))
        assert [result.get(30) for result in results] == ["found"] * 4


def test_a_rowless_job_gets_a_row_to_retry_or_die(app):
    tries = []

    @app.task(bind=True, ignore_result=True, autoretry_for=(KeyError,), max_retries=1, retry_backoff=0.01)
    def failing(self):
        tries.append(self.request.retries)
        raise KeyError("gone")

    with working(app):
        result = failing.delay()
        wait_until(lambda: result.state == "FAILURE")
    assert tries == [0, 1]
    assert not has_backlog(app)


def test_a_long_run_and_a_countdown_leave_nothing_for_a_broker_to_time_out(app):
    starts, go = [], threading.Event()
    task = app.task(lambda n: starts.append(n) or go.wait(30), name="long", ignore_result=True)
    task.apply_async(("later",), countdown=3600)
    assert count(app) == 1 and not has_backlog(app)
    with working(app):
        result = task.delay("long")
        wait_until(lambda: result.state == "STARTED")
        wait_until(lambda: not has_backlog(app))
        go.set()
        wait_until(lambda: count(app) == 1)
    assert starts == ["long"] and not has_backlog(app)


def test_a_busy_worker_keeps_no_message_from_an_idle_one(app):
    started, go = threading.Event(), threading.Event()
    slow = app.task(lambda: started.set() or go.wait(60), name="slow")
    task, ran = noting(app, ignore_result=True)
    with working(app, concurrency=1):
        task.delay_many([(n,) for n in range(200)])
        slow.delay()
        assert started.wait(30)
        task.delay_many([(n,) for n in range(200, 300)])
        with working(app):
            wait_until(lambda: len(ran) >= 300)
        go.set()
    assert sorted(ran) == list(range(300))


@pytest.mark.parametrize("what", [{"queue": "default"}, {"task": "note"}])
def test_a_pause_holds_the_brokers_jobs(app, what):
    task, ran = noting(app, ignore_result=True)
    other = app.task(lambda: None, name="other", queue="other")
    app.jobs.pause(**what)
    task.delay(1)
    with working(app):
        other.delay().get(30)
        other.apply_async(countdown=0.3).get(30)
        assert ran == []
        app.jobs.resume(**what)
        wait_until(lambda: ran)
    assert ran == [1]


def test_revoke_reaches_a_job_in_the_broker(app):
    task, ran = noting(app, ignore_result=True)
    revoked = task.delay(1)
    assert revoked.revoke() and not revoked.revoke()
    task.delay(2)
    with working(app, concurrency=1):
        wait_until(lambda: ran)
    assert (ran, revoked.state, has_backlog(app)) == ([2], "REVOKED", False)


def test_terminate_reaches_a_job_that_runs_without_a_row(app):
    events = []

    @app.task(ignore_result=True)
    async def endless():
        events.append("start")
        try:
            await asyncio.sleep(600)
        finally:
            events.append("stopped")

    with working(app):
        result = endless.delay()
        wait_until(lambda: events)
        assert result.revoke(terminate=True)
        wait_until(lambda: "stopped" in events)
        with pytest.raises(TaskRevokedError):
            app.AsyncResult(result.id).get(30)
    assert events == ["start", "stopped"]


# Real processes


def test_a_rowless_poison_job_dies_and_its_neighbours_succeed(project):
    tasks = project.load("carried", worker_lost_after=3)
    poisoned = tasks.poison.delay()
    tasks.quick.delay_many([(n,) for n in range(20)])
    project.start()
    wait_until(lambda: poisoned.state == "FAILURE", timeout=90)
    assert isinstance(poisoned.info, WorkerLostError)
    assert len(project.notes("poison")) <= 5
    wait_until(lambda: {note["n"] for note in project.notes("quick")} == set(range(20)))


def test_burst_drains_the_broker_and_a_stop_hands_rowless_jobs_back(project):
    tasks = project.load("carried")
    tasks.quick.delay_many([(n,) for n in range(3000)], queue="undeclared")
    assert "Traceback" not in project.burst(processes=2).output
    assert sorted(note["n"] for note in project.notes("quick")) == list(range(3000))
    tasks.gated.delay()
    worker = project.start("--shutdown-timeout", "0.1")
    project.wait_for("start")
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert sql(tasks.app, "SELECT state, retries, crashes FROM potatoq_jobs") == [("ready", 0, 0)]


# The outbox


def test_a_committed_job_runs_once_and_a_rolled_back_one_never(app, shop):
    task, ran = noting(app, ignore_result=True)
    with working(app):
        with shop() as session, session.begin():
            task.delay("rolled back")
            session.rollback()
        for n in range(50):
            check_out(shop, task, n)
        wait_until(lambda: len(ran) >= 50 and not count(app) and not has_backlog(app))
    assert sorted(ran) == list(range(50))


def test_checkouts_neither_wait_for_a_silent_broker_nor_lose_their_jobs(app, proxy, shop, caplog):
    task, ran = noting(app)
    proxy.blackhole()
    began = time.monotonic()
    for n in range(10):
        check_out(shop, task, n)
    assert time.monotonic() - began < 5  # not even one timeout
    task.delay(10)
    began = time.monotonic()
    for n in range(11, 20):
        task.delay(n)
    assert time.monotonic() - began < 5
    proxy.stop()
    with working(app):
        wait_until(lambda: len(ran) >= 20)
    assert sorted(ran) == list(range(20))
    assert caplog.text.count("Jobs go to the table") == 1
    assert "guest" not in caplog.text
    assert not [record for record in caplog.records if record.name.startswith("pika")]


@only_redis
def test_a_producer_killed_right_after_commit_loses_nothing(app, settings):
    producer = f"""
import os
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker
from potatoq_sa import Potatoq, bind_session

engine = create_engine({settings["database"].replace("postgresql://", "postgresql+psycopg://")!r})
commit = engine.dialect.do_commit
engine.dialect.do_commit = lambda connection: (commit(connection), os.kill(os.getpid(), 9))
Session = bind_session(sessionmaker(engine))
task = Potatoq("shop", **{settings!r}).task(lambda n: None, name="note")
with Session.begin():
    task.delay(7)
"""
    assert subprocess.run([sys.executable, "-c", producer]).returncode == -signal.SIGKILL
    assert not has_backlog(app)
    _, ran = noting(app)
    with working(app):
        wait_until(lambda: ran == [7])


@only_redis
def test_flushing_redis_loses_no_committed_job(app, server, shop):
    task, ran = noting(app, ignore_result=True)
    for n in range(20):
        check_out(shop, task, n)
    with redis.Redis.from_url(server.url) as client:
        wait_until(lambda: client.exists(key_of(app)))
        client.flushall()
        with working(app):
            wait_until(lambda: len(ran) >= 20)
            client.flushall()
            task.delay(20)
            wait_until(lambda: len(ran) >= 21)
    assert sorted(ran) == list(range(21))


def test_a_publish_that_arrives_despite_its_error_runs_once(app):
    task, ran = noting(app)
    task.delay("first")
    publish = app.destination._transport.publish

    def lose_the_reply(queue, bodies):
        publish(queue, bodies)
        raise OperationalError("no reply")

    app.destination._transport.publish = lose_the_reply
    task.delay("both")
    assert count(app) == 1
    with working(app):
        wait_until(lambda: len(ran) >= 2 and not count(app) and not has_backlog(app))
    assert sorted(ran) == ["both", "first"]


def test_workers_and_producers_carry_on_after_the_broker_restarts(app, server):
    app.conf.outbox = False  # so that nothing can go by the table
    task = app.task(lambda n: n, name="echo")

    def sent():
        with suppress(OperationalError):  # RabbitMQ listens before its queues have recovered
            return task.delay(3)

    with working(app):
        assert task.delay(1).get(30) == 1
        time.sleep(2)  # RabbitMQ can't recover a queue that it made just before it crashed
        server.kill()
        try:
            assert task.apply_async((2,), countdown=0.01).get(30) == 2
        finally:
            server.start()
        assert wait_until(sent, timeout=60).get(60) == 3


# Without the outbox


def test_without_the_outbox_a_quick_job_writes_no_row(app, shop):
    app.conf.outbox = False
    task, ran = noting(app, ignore_result=True)
    forbid_rows(app)
    with working(app):
        with shop() as session, session.begin():
            task.delay("rolled back")
            session.rollback()
        for n in range(20):
            check_out(shop, task, n)
        wait_until(lambda: len(ran) >= 20)
    assert sorted(ran) == list(range(20))
    assert not has_backlog(app)


def test_without_the_outbox_a_dead_broker_is_logged_or_raised(app, proxy, shop, caplog):
    app.conf.outbox = False
    task, _ = noting(app, queue="mail")
    proxy.stop()
    result = check_out(shop, task, 1)
    [record] = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert all(word in record.getMessage() for word in ("note", result.id, "mail"))
    assert isinstance(record.exc_info[1], EnqueueAfterCommitError)
    with pytest.raises(OperationalError, match=f"{proxy.port}"):
        task.delay(2)
    assert (count(app, "orders"), count(app)) == (1, 0)


# Other languages


def test_a_bare_client_publishes_the_documented_message(app, server):
    ran = []

    @app.task(name="shop.send_receipt", bind=True)
    def send_receipt(self, order_id: int):
        ran.append((order_id, self.request.headers))

    limited, counted = noting(app, concurrency=1)
    sql(app, "CREATE TABLE entries (n INTEGER)")
    app.task(
        lambda db: db.execute(text("INSERT INTO entries VALUES (1)")).close(),
        name="enter",
        transactional=True,
    )
    [documented] = blocks(PAGE, "json")
    others = [
        {"task": "shop.send_receipt", "payload": {"args": [8]}, "meta": {"headers": {"from": "java"}}},
        {"task": limited.name, "payload": {"args": [9]}},
        *[{"task": "enter", "id": "once"}] * 2,
    ]
    with working(app, concurrency=1):
        send_receipt.delay(6).get(30)
        publish_bare(app, server, documented)
        app.AsyncResult("order-7-receipt").get(30)
        publish_bare(app, server, documented, *map(json.dumps, others))
        wait_until(lambda: count(app, "potatoq_history") == 5 and not count(app) and not has_backlog(app))
    assert ran == [(6, {}), (7, {}), (8, {"from": "java"})]
    assert (counted, count(app, "entries")) == ([9], 1)


def test_a_malformed_message_is_a_dead_job_with_its_bytes(app, server):
    task, ran = noting(app)
    texts = [
        "",
        "junk",
        "[]",
        '{"task": 7}',
        '{"task": "note", "eta": 1}',
        '{"task": "a\\u0000"}',
        "[" * 5000,
    ]
    binary = [b"\xff\xfe", b"a\0b", b"base64:x", b'{"task": "note", "payload": "\xff"}']
    task.delay(1)
    publish_bare(app, server, *(each.encode() for each in texts), *binary)
    task.delay(2)
    with working(app):
        wait_until(lambda: len(ran) == 2 and count(app, where="state = 'dead'") == len(texts + binary))
    dead = sql(app, "SELECT id, payload FROM potatoq_jobs WHERE task = 'potatoq.malformed'")
    kept = texts + [f"base64:{base64.b64encode(each).decode()}" for each in binary]
    assert sorted(payload for _, payload in dead) == sorted(kept)
    assert all(isinstance(app.AsyncResult(id).info, MalformedPayload) for id, _ in dead)
    assert not has_backlog(app)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:se/cret@127.0.0.1:1",
        "rediss://:secret@127.0.0.1:1?ssl_cert_reqs=maybe",
        "amqp://a:secret@127.0.0.1:x",
        "amqp://a:secret@127.0.0.1:1/?nope=1",
        "amqps://a:secret@127.0.0.1:1/?ssl_options={'password':'secret'",
        "amqps://a:secret@127.0.0.1:1/?ssl_options={'ca_certs':'/no/such/file'}",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigurationError, match="broker's URL") as refusal:
        transports.connect(url, "shop")
    assert "cret" not in str(refusal.value)


# Redis


@only_redis
def test_redis_keeps_only_unsettled_entries_and_a_new_group_starts_at_the_beginning(app, server):
    task, ran = noting(app)
    publish_bare(app, server, json.dumps({"task": "note", "payload": {"args": [0]}}))
    task.delay_many([(n,) for n in range(1, 10)])
    transport = transports.connect(app.conf.broker, app.name)
    with closing(transport), redis.Redis.from_url(server.url) as client:
        receiver = transport.receiver(lost_after=600)
        receiver.wait(["default"], 0)
        [(held, first, _)] = receiver.receive("default", 1)
        with working(app):
            wait_until(lambda: len(ran) == 9)
        assert json.loads(first)["payload"] == {"args": [0]}
        assert [id for id, _ in client.xrange(key_of(app))] == [held]


@only_redis
def test_redis_reclaims_from_behind_entries_that_are_held_or_deleted(app, server):
    task, _ = noting(app)
    task.delay_many([(n,) for n in range(32)])
    transport = transports.connect(app.conf.broker, app.name)
    with closing(transport), redis.Redis.from_url(server.url) as client:
        receiver = transport.receiver(lost_after=600)
        ids = [id for id, _, _ in receiver.receive("default", 32)]
        held, deleted, lost = ids[:30], ids[30], ids[31]
        client.xclaim(key_of(app), "workers", "workers", 0, [deleted, lost], idle=601_000)
        client.xdel(key_of(app), deleted)
        found = wait_until(lambda: receiver.wait(["default"], 0) and receiver.receive("default", 1))
        assert [(id, again) for id, _, again in found] == [(lost, True)]
        pending = client.xpending_range(key_of(app), "workers", "-", "+", 100)
        assert [entry["message_id"] for entry in pending] == [*held, lost]


@only_redis
@pytest.mark.parametrize(
    "options",
    ["socket_timeout=0.1", "protocol=3&decode_responses=1", "health_check_interval=1&retry_on_timeout=true"],
)
def test_the_options_of_a_redis_url_that_is_shared_with_a_cache_do_no_harm(settings, options):
    with closing(transports.connect(f"{settings['broker']}&{options}", "shop")) as transport:
        receiver = transport.receiver(lost_after=600)
        assert not receiver.wait(["default"], 0.5)
        transport.publish("default", [b"body"])
        assert receiver.wait(["default"], 0.5) == {"default"}
        assert [body for _, body, _ in receiver.receive("default", 2)] == [b"body"]


@only_redis
def test_a_full_redis_is_drained_though_it_can_make_no_new_queue(app, caplog):
    with skip_if_missing(), Redis() as server, redis.Redis.from_url(server.url) as client:
        app.conf.broker = server.url
        task, ran = noting(app)
        noting(app, name="unused", queue="new")
        task.delay_many([(n,) for n in range(10)])
        client.config_set("maxmemory", 1)
        with working(app):
            wait_until(lambda: len(ran) == 10 and not has_backlog(app))
            assert "'new'" in caplog.text and "maxmemory" in caplog.text


@only_redis
def test_a_redis_user_needs_no_dangerous_command(app, caplog):
    with skip_if_missing(), Redis() as server, redis.Redis.from_url(server.url) as client:
        client.execute_command("ACL SETUSER shop on >secret ~potatoq:* +@all -@dangerous")
        app.conf.update(broker=server.url.replace("//", "//shop:secret@"), outbox=False)
        task = app.task(lambda: "done", name="plain")
        with working(app):
            assert task.delay().get(30) == "done"
        with closing(transports.connect(app.conf.broker, app.name)) as transport:
            assert transport.warnings() == []
    assert "only the table" not in caplog.text


@only_redis
def test_start_up_and_the_doctor_say_how_redis_could_lose_jobs(project):
    with skip_if_missing(), Redis(maxmemory_policy="allkeys-lru") as server:
        tasks = project.load("carried", broker=server.url)

        def faults():
            return " ".join(str(each) for each in doctor.examine(tasks.app) if each.fix)

        for report in (project.burst().output, faults()):
            assert "maxmemory-policy noeviction" in report and "appendonly yes" in report
        with redis.Redis.from_url(server.url) as client:
            client.config_set("maxmemory-policy", "noeviction")
            client.config_set("appendonly", "yes")
        assert "redis://" not in faults()


# RabbitMQ


@only_rabbitmq
def test_a_publish_that_rabbitmq_refuses_is_in_the_table_or_raised(app, server, settings):
    full = {"x-queue-type": "quorum", "x-max-length": 1, "x-overflow": "reject-publish"}
    with amqp_channel(server) as channel:
        channel.queue_declare(key_of(app), durable=True, arguments=full)
    task, ran = noting(app)
    sent = next(n for n in range(1, 1000) if task.delay(n) and count(app))
    with closing(Potatoq("shop", **settings, outbox=False)) as strict:
        refused, _ = noting(strict)
        with pytest.raises(OperationalError, match="refused"):
            wait_until(lambda: not refused.delay(0))
    with working(app):
        wait_until(lambda: set(ran) >= set(range(1, sent + 1)))


@only_rabbitmq
def test_a_deleted_queue_is_declared_again(app, server):
    app.conf.outbox = False
    task = app.task(lambda n: n, name="echo")
    with working(app), amqp_channel(server) as channel:
        for n in range(5):
            assert task.delay(n).get(30) == n
            channel.queue_delete(key_of(app))


@only_rabbitmq
def test_a_worker_still_finds_new_queues_after_their_list_is_deleted(app, server):
    app.conf.outbox = False
    task = app.task(lambda: "found", name="anywhere")
    with working(app), amqp_channel(server) as channel:
        assert task.apply_async(queue="earlier").get(30) == "found"
        channel.queue_delete(Address.parse(app.conf.broker, app.name).directory)
        assert [task.apply_async(queue=queue).get(30) for queue in ("later", "earlier")] == ["found"] * 2


@only_rabbitmq
def test_a_queue_that_rabbitmq_will_not_deliver_is_reported_and_holds_up_no_other(app, server, caplog):
    app.conf.outbox = False
    task = app.task(lambda n: n, name="echo")
    barred = app.task(lambda: "at last", name="barred", queue="barred")
    with amqp_channel(server) as channel:
        channel.queue_declare(key_of(app, "barred"), durable=True)
        rival = channel.basic_consume(key_of(app, "barred"), print, exclusive=True)
        with working(app):
            wait_until(lambda: "ACCESS_REFUSED" in caplog.text)
            assert [task.delay(n).get(30) for n in range(3)] == [0, 1, 2]
            channel.basic_cancel(rival)
            assert barred.delay().get(30) == "at last"
    assert caplog.text.count("The queue 'barred'") == 1


@only_rabbitmq
def test_rabbitmq_never_drops_a_message_that_comes_back_often(app, server):
    result = app.task(lambda: "at last", name="patient").delay()
    with amqp_channel(server) as channel:
        declared = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
        channel.queue_declare(key_of(app), durable=True, arguments=declared)  # refused if they differ
        for _ in range(30):
            delivery = wait_until(lambda: channel.basic_get(key_of(app))[0])
            channel.basic_reject(delivery.delivery_tag)
    with working(app):
        assert result.get(30) == "at last"


@only_rabbitmq
def test_a_producer_may_sit_idle_past_the_heartbeat_or_be_cut_off(app, proxy):
    app.conf.update(outbox=False, broker=f"{app.conf.broker}&heartbeat=1")
    task, ran = noting(app)
    task.delay(1)
    time.sleep(3.5)  # RabbitMQ hangs up after three silent periods at most
    task.delay(2)
    proxy.cut()
    task.delay(3)
    with working(app, concurrency=1):
        wait_until(lambda: len(ran) == 3)
    assert ran == [1, 2, 3]
