"""potatoq_sa, through its public API and with its default settings."""

import asyncio
import os
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session, sessionmaker

import potatoq_sa
from benchmarks import starts
from benchmarks.contenders import INSERT_ORDER
from benchmarks.race import Race
from benchmarks.trial import current

trial = current()
UNFINISHED = "SELECT 1 FROM potatoq_jobs"
SLOTS = 1000  # as many as pgqueuer gets
RATE = trial.jobs // 5  # a second, for the rate-limited task

broker: dict[str, Any] = {"broker": trial.broker} if trial.broker else {}
app = potatoq_sa.Potatoq("bench", database=trial.database, **broker)
if trial.broker and not trial.options.get("row") and trial.scenario != "calling":
    app.conf.task_ignore_result = True  # no peer keeps results on a broker either
if trial.scenario == "soak":
    app.conf.result_expires = trial.minutes * 6  # a tenth of the soak, so that pruning takes part


@app.task
async def noop(number: int) -> None:
    starts.record(number)


@app.task
def noop_sync(number: int) -> None:
    starts.record(number)


@app.task
async def gather(results: list[None], number: int) -> None:
    starts.record(number)


if trial.scenario.startswith("limits"):

    @app.task(concurrency=potatoq_sa.Limit(1, per="key"))
    async def keyed(number: int, key: int) -> None:
        starts.record(number)

    @app.task(rate_limit=f"{RATE}/s")
    async def rated(number: int) -> None:
        starts.record(number)

    @app.task(concurrency=1)
    async def blocked(number: int) -> None:
        await asyncio.Event().wait()


if trial.scenario == "schedule-tick":

    @app.task(bind=True)
    async def tick(self: Any, log: str) -> None:
        late = time.time() - self.request.scheduled_at.timestamp()
        with open(log, "a") as file:
            print(late, file=file)


if trial.scenario == "calling":

    @app.task(subscribe="order.*")
    async def subscriber(number: int) -> None:
        starts.record(number)


if trial.scenario == "recovery":

    @app.task
    async def endless(number: int, note: str) -> None:
        Path(note).write_text(str(os.getpid()))
        starts.record(number)
        await asyncio.Event().wait()


if trial.scenario == "http":
    from benchmarks import slow_http

    @app.task
    async def fetch(number: int) -> None:
        await slow_http.call(number)


if trial.scenario.startswith("shape"):
    from benchmarks import shapes

    UNFINISHED += " WHERE state IN ('ready', 'running', 'committed')"

    @app.task
    async def shaped(number: int, text: str) -> None:
        await shapes.work(number)

    @app.task
    async def ordered(order: shapes.Order) -> None:
        await shapes.work(order.number)

    @app.task(transactional=True)
    def entered(session: Session, number: int, text: str) -> None:
        starts.record(number)


def install() -> None:
    app.migrate()


def workers(task: str, processes: int = 2) -> list[list[str]]:
    sync = task == "noop_sync" or trial.scenario == "shape-transactional"
    flags = [] if sync else ["--processes", str(processes), "-c", str(SLOTS)]
    return [["-m", "potatoq_sa.worker", "-A", f"{__name__}:app", *flags]]


@cache
def sessions(bound: bool = True) -> sessionmaker[Session]:
    factory = sessionmaker(create_engine(trial.sqlalchemy_url, pool_size=32))
    if bound:
        potatoq_sa.bind_session(factory)
    return factory


def enqueue_each(task: str, numbers: range) -> None:
    delay = globals()[task].delay
    for number in numbers:
        if trial.options.get("row"):
            with sessions().begin():
                delay(number)
        else:
            delay(number)


def enqueue_many(task: str, numbers: range) -> None:
    calls = [(number,) for number in numbers]
    if trial.options.get("row"):
        with sessions().begin():
            globals()[task].delay_many(calls)
    else:
        globals()[task].delay_many(calls)


def enqueue_shaped(numbers: range) -> None:
    if shapes.SHAPE == "pydantic":
        ordered.delay_many([(shapes.order(number),) for number in numbers])
    elif trial.options.get("singly"):
        with sessions().begin():
            for number in numbers:
                shaped.apply_async((number, ""), queue=shapes.queue(number), priority=shapes.priority(number))
    elif shapes.SHAPE in ("queues", "priorities"):
        alike = defaultdict(list)
        for number in numbers:
            alike[shapes.queue(number), shapes.priority(number)].append((number, ""))
        with sessions().begin():
            for (queue, priority), calls in alike.items():
                shaped.delay_many(calls, queue=queue, priority=priority)
    else:
        task = entered if shapes.SHAPE == "transactional" else shaped
        task.delay_many([(number, shapes.TEXT) for number in numbers])


def enqueue_keyed(numbers: range, keys: int) -> None:
    keyed.delay_many([(number, number % keys) for number in numbers])


def enqueue_chord(members: range, last: int) -> None:
    potatoq_sa.chord([noop.s(number) for number in members], gather.s(last)).apply_async()


def enqueue_chain(numbers: range) -> None:
    potatoq_sa.chain(*(noop.si(number) for number in numbers)).apply_async()


def unfinished_in_redis(client: Any) -> bool:
    streams = client.scan_iter(_type="stream", count=1000)
    return any(group["pending"] for stream in streams for group in client.xinfo_groups(stream))


def commit_orders(clients: int, race: Race) -> None:
    factory, insert, with_job = sessions(), text(INSERT_ORDER), trial.options.get("with_job", True)

    def commit() -> None:
        with factory.begin() as session:
            session.execute(insert)
            if with_job:
                noop.delay(0)

    race.run_threads([commit] * clients)
