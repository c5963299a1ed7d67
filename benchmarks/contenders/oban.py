"""oban on psycopg and uvloop, with a wide queue."""

import asyncio

import uvloop
from oban import Job, Oban, schema, worker

from benchmarks import starts
from benchmarks.contenders import INSERT_ORDER
from benchmarks.race import Race
from benchmarks.trial import current

UNFINISHED = "SELECT 1 FROM oban_jobs WHERE state IN ('available', 'executing')"

run = uvloop.new_event_loop().run_until_complete
pool = run(Oban.create_pool(current().database, min_size=2, max_size=16))


@worker(queue="default")
class Noop:
    async def process(self, job: Job) -> None:
        starts.record(job.args["number"])


producer = Oban(pool=pool)


def install() -> None:
    run(schema.install(pool))


def workers(task: str) -> list[list[str]]:
    # Jobs name their class by its module, so this one can't be run as `__main__`.
    return [["-c", f"from {__name__} import run, work; run(work())"]] * 2


def enqueue_each(task: str, numbers: range) -> None:
    async def enqueue() -> None:
        for number in numbers:
            await producer.enqueue(Noop.new({"number": number}))

    run(enqueue())


def enqueue_many(task: str, numbers: range) -> None:
    run(producer.enqueue_many([Noop.new({"number": number}) for number in numbers]))


def commit_orders(clients: int, race: Race) -> None:
    async def commit() -> None:
        async with pool.connection() as connection, connection.transaction():
            await connection.execute(INSERT_ORDER)
            await producer.enqueue(Noop.new({"number": 0}), conn=connection)

    run(race.run_tasks([commit] * clients))


async def work() -> None:
    async with Oban(pool=pool, queues={"default": 1000}):
        await asyncio.Event().wait()
