"""potatoq, without recycling its processes. Only workflows store results."""

from typing import Any

from potatoq import Potatoq, chain, chord, group
from potatoq.contrib.sqlalchemy import install as follow_sessions
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from benchmarks import starts
from benchmarks.contenders import INSERT_ORDER
from benchmarks.race import Race
from benchmarks.trial import current

trial = current()
UNFINISHED = "SELECT 1 FROM potatoq_jobs"

app = Potatoq("bench", broker=trial.broker or trial.database)
app.conf.update(worker_max_tasks_per_child=None, task_ignore_result=not trial.scenario.startswith("workflow"))
if trial.scenario == "latency":
    app.conf.update(broker_transport_options={"notify_debounce": 0})


@app.task
def noop(number: int) -> None:
    starts.record(number)


@app.task
def gather(results: list[None], number: int) -> None:
    starts.record(number)


def install() -> None:
    app.broker.setup()


def workers(task: str) -> list[list[str]]:
    return [["-m", "potatoq", "-A", f"{__name__}:app", "worker", "-c", "2", "-l", "WARNING"]]


def enqueue_each(task: str, numbers: range) -> None:
    for number in numbers:
        noop.delay(number)


def enqueue_many(task: str, numbers: range) -> None:
    group([noop.s(number) for number in numbers]).apply_async()


def enqueue_chord(members: range, last: int) -> None:
    chord([noop.s(number) for number in members], gather.s(last)).apply_async()


def enqueue_chain(numbers: range) -> None:
    chain(*(noop.si(number) for number in numbers)).apply_async()


def unfinished_in_redis(client: Any) -> bool:
    return bool(client.exists("potatoq:q:default:ready", "potatoq:q:default:active"))


def commit_orders(clients: int, race: Race) -> None:
    sessions, insert = (
        sessionmaker(create_engine(trial.sqlalchemy_url, pool_size=clients)),
        text(INSERT_ORDER),
    )
    follow_sessions(app, sessions)

    def commit() -> None:
        with sessions.begin() as session:
            session.execute(insert)
            noop.delay(0)

    race.run_threads([commit] * clients)
