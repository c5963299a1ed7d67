"""pgqueuer on asyncpg and uvloop, with large batches."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from benchmarks import starts
from benchmarks.contenders import INSERT_ORDER
from benchmarks.race import AsyncCommit, Race
from benchmarks.trial import current

if current().options.get("orm"):
    import sqlalchemy.dialects.postgresql.asyncpg
    import sqlalchemy.orm  # noqa: F401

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


def enqueue_shaped(numbers: range) -> None:
    from benchmarks import shapes

    if shapes.SHAPE == "pydantic":
        payloads = [shapes.order(number).model_dump_json().encode() for number in numbers]
    else:
        payloads = [f"{number} {shapes.TEXT}".encode() for number in numbers]
    run(queries.enqueue([*map(shapes.queue, numbers)], payloads, [*map(shapes.priority, numbers)]))


def serve_shaped(manager: QueueManager) -> None:
    from benchmarks import shapes

    async def shaped(job: Job) -> None:
        if shapes.SHAPE == "pydantic":
            await shapes.work(shapes.Order.model_validate_json(job.payload).number)
        else:
            await shapes.work(int(job.payload.decode().partition(" ")[0]))

    for name in shapes.QUEUES:
        manager.entrypoint(name)(shaped)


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

    if current().scenario.startswith("shape"):
        serve_shaped(manager)
    await manager.run(batch_size=500, max_concurrent_tasks=1000)


if __name__ == "__main__":
    run(work())
