"""huey, without results, and on SQLite without fsync. It removes a job before running it."""

from typing import Any

from huey import PostgresHuey, RedisHuey, SqliteHuey

from benchmarks import starts
from benchmarks.trial import current

trial = current()
UNFINISHED = "SELECT 1 FROM huey_task"

if trial.broker:
    app = RedisHuey("bench", results=False, url=trial.broker)
elif trial.database.startswith("sqlite"):
    app = SqliteHuey("bench", results=False, filename=trial.database.removeprefix("sqlite:///"), fsync=False)
    UNFINISHED = "SELECT 1 FROM task"
else:
    app = PostgresHuey("bench", results=False, dsn=trial.database)


@app.task()
def noop(number: int) -> None:
    starts.record(number)


def install() -> None:
    """The storage made its tables when it was opened."""


def workers(task: str) -> list[list[str]]:
    return [["-m", "huey.bin.huey_consumer", f"{__name__}.app", "-w", "2", "-k", "process", "-q", "-n"]]


def enqueue_each(task: str, numbers: range) -> None:
    for number in numbers:
        noop(number)


enqueue_many = enqueue_each


def unfinished_in_redis(client: Any) -> bool:
    return bool(client.exists(app.storage.queue_key))
