"""streaq on uvloop, without results."""

from typing import Any

import uvloop
from streaq import Worker

from benchmarks import starts
from benchmarks.trial import current


async def noop(number: int) -> None:
    starts.record(number)


def new_worker() -> tuple[Worker, Any]:
    """A worker's connections last for one `async with`, so each use gets its own."""
    worker = Worker(redis_url=current().broker, concurrency=128, anyio_kwargs={"use_uvloop": True})
    return worker, worker.task(name="noop", ttl=0, silent=True)(noop)


def install() -> None:
    """Workers make their own streams."""


def workers(task: str) -> list[list[str]]:
    return [["-m", __name__]] * 2


def enqueue_each(task: str, numbers: range) -> None:
    async def enqueue() -> None:
        worker, registered = new_worker()
        async with worker:
            for number in numbers:
                await registered.enqueue(number)

    uvloop.run(enqueue())


def enqueue_many(task: str, numbers: range) -> None:
    async def enqueue() -> None:
        worker, registered = new_worker()
        async with worker:
            await worker.enqueue_many([registered.enqueue(number) for number in numbers])

    uvloop.run(enqueue())


def unfinished_in_redis(client: Any) -> bool:
    return bool(client.xlen("streaq:default:queues:normal"))


if __name__ == "__main__":
    new_worker()[0].run_sync()
