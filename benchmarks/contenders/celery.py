"""Celery as two solo workers with a deep prefetch and late acknowledgement. Only workflows store results."""

from typing import Any

from celery import Celery, chain, chord, signals

from benchmarks import starts
from benchmarks.trial import current

trial = current()
UNFINISHED = "SELECT 1 FROM kombu_message WHERE visible"

app = Celery("bench", broker=trial.broker or f"sqla+{trial.sqlalchemy_url}")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=500, worker_enable_remote_control=False)
if trial.broker.startswith("amqp"):
    app.conf.update(task_default_queue_type="quorum", broker_transport_options={"confirm_publish": True})
if trial.scenario.startswith("workflow"):
    app.conf.update(result_backend=trial.broker)


@app.task
def noop(number: int) -> None:
    starts.record(number)


@app.task
def gather(results: list[None], number: int) -> None:
    starts.record(number)


@signals.worker_ready.connect
def keep_awake(sender: Any, **details: Any) -> None:
    """A solo worker holds its last acknowledgement until its loop next wakes, which can take seconds."""
    sender.timer.call_repeatedly(0.02, lambda: None)


def install() -> None:
    """The first message declares its queue."""


def workers(task: str) -> list[list[str]]:
    flags = ["--pool", "solo", "-c", "1", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    return [["-m", "celery", "-q", "-A", f"{__name__}:app", "worker", "-n", name, *flags] for name in "ab"]


def enqueue_each(task: str, numbers: range) -> None:
    with app.producer_or_acquire() as producer:
        for number in numbers:
            noop.apply_async((number,), producer=producer)


enqueue_many = enqueue_each


def enqueue_chord(members: range, last: int) -> None:
    chord([noop.s(number) for number in members], gather.s(last)).apply_async()


def enqueue_chain(numbers: range) -> None:
    chain(*(noop.si(number) for number in numbers)).apply_async()


def unfinished_in_redis(client: Any) -> bool:
    return bool(client.exists("celery", "unacked"))
