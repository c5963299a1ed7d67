"""procrastinate on psycopg and uvloop."""

import atexit

import psycopg
import uvloop
from procrastinate import App, PsycopgConnector, SyncPsycopgConnector

from benchmarks import starts
from benchmarks.contenders import INSERT_ORDER
from benchmarks.race import Commit, Race
from benchmarks.trial import current

UNFINISHED = "SELECT 1 FROM procrastinate_jobs WHERE status IN ('todo', 'doing')"

app = App(connector=SyncPsycopgConnector(conninfo=current().database, min_size=1))


@app.task(name="noop")
async def noop(number: int) -> None:
    starts.record(number)


@app.task(name="noop_sync")
def noop_sync(number: int) -> None:
    starts.record(number)


def install() -> None:
    app.open()
    atexit.register(app.close)
    app.schema_manager.apply_schema()


def workers(task: str) -> list[list[str]]:
    return [["-m", __name__]] * 2


def enqueue_each(task: str, numbers: range) -> None:
    for number in numbers:
        app.tasks[task].defer(number=number)


def enqueue_many(task: str, numbers: range) -> None:
    app.tasks[task].batch_defer(*({"number": number} for number in numbers))


def enqueue_keyed(numbers: range, keys: int) -> None:
    jobs = [noop.configure(lock=str(number % keys)).make_new_job(number=number) for number in numbers]
    app.job_manager.batch_defer_jobs(jobs)


def commit_orders(clients: int, race: Race) -> None:
    def client() -> Commit:
        connection = psycopg.connect(current().database)

        def commit() -> None:
            connection.execute(INSERT_ORDER)
            noop.configure(connection=connection).defer(number=0)
            connection.commit()

        return commit

    race.run_threads([client() for _ in range(clients)])


async def work() -> None:
    with app.replace_connector(PsycopgConnector(conninfo=current().database, max_size=10)):
        async with app.open_async():
            await app.run_worker_async(concurrency=50, fetch_job_polling_interval=0.5)


if __name__ == "__main__":
    uvloop.run(work())
