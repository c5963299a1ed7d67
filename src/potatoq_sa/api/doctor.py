"""The doctor: checks of the things that keep jobs from running, each with its fix."""

import selectors
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from potatoq_sa.model.exceptions import OperationalError, SchemaError
from potatoq_sa.model.job import NO_APP
from potatoq_sa.model.times import duration
from potatoq_sa.model.views import Finding
from potatoq_sa.store import claiming, overview
lazy from potatoq_sa import transports
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.store.dialects.postgresql import health

UNREACHABLE_FIX = "Check the URL, and that the server is up."

_LISTEN_PATIENCE = 5.0


def examine(app: Potatoq, *, old_after: float = 300.0) -> list[Finding]:
    """A finding with a `fix` is a fault. A transaction is old after `old_after` seconds."""
    try:
        app.database.autocommit(claiming.current_time)
    except SchemaError as error:
        fault, _, fix = str(error).rpartition(". Run ")
        return [Finding("schema", f"{fault}.", f"Run {fix}")]
    except OperationalError as error:
        return [Finding("database", str(error), UNREACHABLE_FIX)]
    checks = [
        ("queues", _queues, "Every queue with jobs has a worker, and nothing is paused."),
        ("tasks", _tasks, "No job waits for a task that its workers don't know."),
    ]
    if app.database.dialect.name == "postgresql":
        checks += [
            ("listen", _listen, "LISTEN works, so workers wake at once."),
            ("transactions", partial(_transactions, old_after=old_after), "No transaction is old."),
        ]
    if app.conf.broker:
        checks.append(("broker", _broker, "The broker is up, and keeps its messages."))
    findings = [Finding("schema", f"The queue's tables in {app.database.name} are up to date.")]
    for name, check, all_well in checks:
        try:
            findings += [Finding(name, *fault) for fault in check(app)] or [Finding(name, all_well)]
        except OperationalError as error:
            findings.append(Finding(name, str(error), UNREACHABLE_FIX))
    return findings


Faults = Iterator[tuple[str, str]]


def _queues(app: Potatoq) -> Faults:
    for queue in app.jobs.queues():
        if not queue.served and (queue.ready.value or queue.scheduled.value):
            which, flag = (
                (f"the queue {queue.name!r}", f" -Q {queue.name}") if queue.name else ("this app", "")
            )
            yield (
                f"No worker serves {which}, with {queue.ready} ready and {queue.scheduled} scheduled jobs.",
                f"Run `potatoq-sa -A module:app worker{flag}`.",
            )
    for pause in app.jobs.paused():
        if pause.seconds_left is None:
            yield (
                f"The {pause.kind} {pause.name!r} is paused.",
                f"When it may go on, run `potatoq-sa -A module:app resume --{pause.kind} {pause.name}`.",
            )


def _tasks(app: Potatoq) -> Faults:
    heads = app.database.autocommit(claiming.survey, app.name).heads or []
    rosters = {owner: app.database.autocommit(overview.roster, owner or None) for owner in (app.name, NO_APP)}
    declared = app.tasks.plans()
    unknown = set()
    for stream, _, _ in heads:
        serving = [worker.tasks for worker in rosters[stream.app] if worker.serves(stream.queue)]
        if not any(stream.task in tasks for tasks in serving or [[*declared]]):
            unknown.add(stream.task)
    for task in sorted(unknown):
        yield (
            f"Jobs wait for the task {task!r}, which no worker of their queue knows.",
            "Deploy it, or add that name to a task's aliases=, or cancel them with `cancel --task`.",
        )


def _listen(app: Potatoq) -> Faults:
    fix = "Give workers a database URL that reaches PostgreSQL directly, not through a pooler."
    listener = app.database.listen()
    if listener is None:
        yield "The connection goes through a pooler, so workers poll, and a job may wait a second.", fix
        return
    with closing(listener), selectors.DefaultSelector() as selector:
        selector.register(listener.fileno(), selectors.EVENT_READ)
        app.database.transaction(app.database.dialect.wake)
        if not (selector.select(_LISTEN_PATIENCE) and listener.read()):
            yield "A notification didn't arrive, so workers poll, and a job may wait a second.", fix


def _transactions(app: Potatoq, old_after: float) -> Faults:
    for pid, user, seconds in app.database.autocommit(health.old_transactions, old_after):
        yield (
            f"A transaction of {user!r} has been open for {duration(seconds)}. Until it ends, vacuum can't "
            "clear finished jobs away.",
            f"End it, or run SELECT pg_terminate_backend({pid}).",
        )


def _broker(app: Potatoq) -> Faults:
    with closing(transports.connect(app.conf.broker, app.name)) as transport:
        for warning in transport.warnings():
            yield (
                warning,
                "Change that on the broker. Until then, only jobs with a row are safe from its crash.",
            )
