"""pgqueuer on asyncpg and uvloop, with large batches."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from benchmarks import starts
from benchmarks.contenders import INSERT_ORDER
from benchmarks.race import AsyncCommit, Race
from benchmarks.trial import current

UNFINISHED = "SELECT 1 FROM pgqueuer"

run = uvloop.new_event_loop().run_until_complete
connection = run(asyncpg.connect(current().database))
queries = Queries(AsyncpgDriver(connection))


def install() -> None:
    run(queries.install())


def workers(task: str) -> list[list[str]]:
    return [["-m", __name__]] * 2


def enqueue_each(task: str, numbers: range) -> None:
    async def enqueue() -> None:
        for number in numbers:
            await queries.enqueue(task, b"%d" % number)

    run(enqueue())


def enqueue_many(task: str, numbers: range) -> None:
    run(queries.enqueue([task] * len(numbers), [b"%d" % number for number in numbers], [0] * len(numbers)))


def commit_orders(clients: int, race: Race) -> None:
    def client() -> AsyncCommit:
        connection = run(asyncpg.connect(current().database))
        queries = Queries(AsyncpgDriver(connection))

        async def commit() -> None:
            async with connection.transaction():
                await connection.execute(INSERT_ORDER)
                await queries.enqueue("noop", b"0")

        return commit

    run(race.run_tasks([client() for _ in range(clients)]))


async def work() -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        starts.record(int(job.payload))

    await manager.run(batch_size=500, max_concurrent_tasks=1000)


if __name__ == "__main__":
    run(work())
