"""Why a job is where it is, in a sentence."""

from sqlalchemy import Connection

from potatoq_sa.model.exceptions import NotRegistered
from potatoq_sa.model.filters import Filter
from potatoq_sa.model.job import NO_APP, State
from potatoq_sa.model.limits import Lane, Limits
from potatoq_sa.model.outcomes import Pause
from potatoq_sa.model.times import duration, instant
from potatoq_sa.store import blockers, browsing, overview, pauses, rates
from potatoq_sa.store.rows import Row
lazy from potatoq_sa.api.app import Potatoq

_ENDINGS = {
    "succeeded": "It succeeded at {at}.",
    "revoked": "It was cancelled at {at}.",
    "expired": "It expired before it could run, and was dropped at {at}.",
    "skipped": "It was skipped at {at}, because another instance of its task was running.",
    "merged": "It was merged into its twin, job {result}, at {at}.",
    "dead": "It died at {at} of {error}. It stays until it is retried or deleted.",
}


def explain(connection: Connection, app: Potatoq, id: str) -> str:
    job = browsing.find(connection, app.name, id)
    if job is None:
        broker = "it is still in the broker, " if app.conf.broker else ""
        return (
            f"There is no record of this job: {broker}its transaction hasn't committed, it was deleted, "
            "or it finished and its record wasn't kept."
        )
    if sentence := _ENDINGS.get(job.state):
        return sentence.format(at=instant(job.at), result=job.result, error=(job.error or "").rstrip("."))
    if job.state == "running":
        return _running(job)
    if job.stored_state == State.WAITING:
        return _waiting(connection, app.name, job)
    if job.order_key and (ahead := blockers.ahead_in_order(connection, job.order_key, job.seq)):
        dead = ", which is dead: retry or delete that one" if ahead.state == State.DEAD else ""
        return f"It is behind job {ahead.id} of the same key{dead}."
    if job.state == "scheduled":
        failed = f", after {job.error.rstrip('.')}" if job.error else ""
        return f"It is due at {instant(job.at)}, in {duration((job.at - job.now).total_seconds())}{failed}."
    return _ready(connection, app, job)


def _waiting(connection: Connection, app: str, job: Row) -> str:
    members = blockers.members_awaited(connection, job.after_id) if job.after_id else job.pending
    awaited = f"{members:,} more of its group's jobs" if members else f"job {job.after_id}"
    dead = browsing.page(connection, app, Filter(("dead",), workflow=job.workflow), 1, None).rows
    if dead and job.workflow:
        return f"It is waiting for {awaited}. Job {dead[0].id} of its workflow is dead: retry that one."
    return f"It is waiting for {awaited} to finish."


def _running(job: Row) -> str:
    if job.lost_at is None or job.lost_at < job.now:
        return f"Its worker, {job.worker}, has stopped reporting. Any live worker will rescue it."
    last = " It was cancelled, so this attempt is its last." if job.revoking else ""
    return f"It has been running on {job.worker} for {duration((job.now - job.at).total_seconds())}.{last}"


def _ready(connection: Connection, app: Potatoq, job: Row) -> str:
    try:
        plan = app.tasks.plan(job.task)
    except NotRegistered:
        plan = None
    queue = job.queue or (plan.stream.queue if plan else "")
    paused = pauses.in_force(connection, app.name)
    for pause in (Pause("queue", queue), Pause("task", job.task), Pause("task", plan.name if plan else "")):
        if pause in paused:
            return f"Its {pause.kind} {pause.name!r} is paused {_how_long(paused[pause])}."
    roster = overview.roster(connection, None if job.app == NO_APP else app.name)
    if not any(worker.state == "alive" for worker in roster):
        return "No worker is running. Start one."
    if not (serving := [worker for worker in roster if worker.serves(queue)]):
        return f"No worker serves its queue {queue!r}. Start one with -Q {queue}."
    if not any(job.task in worker.tasks for worker in serving):
        return f"No worker of its queue knows the task {job.task!r}. Deploy it, or add that name to aliases=."
    limit = job.lane and _limit(connection, app.name, plan.limits if plan else None, job)
    waited = duration((job.now - job.at).total_seconds())
    return limit or f"It has been ready for {waited}, and runs when its turn comes for a free slot."


def _limit(connection: Connection, app: str, limits: Limits | None, job: Row) -> str | None:
    lane = Lane.named(job.lane)
    if paused := pauses.in_force(connection, app, [key for key in (*lane, job.order_key) if key]):
        return f"Its key is paused {_how_long(max(paused.values()))}, because a job snoozed with pause=True."
    if limits and limits.concurrency:
        running = blockers.running_under(connection, lane.concurrency_key)
        if running >= limits.concurrency.size:
            return f"It is at its concurrency limit: {running} of {limits.concurrency.size} are running."
    if limits and (rate := limits.rate):
        starts, wait = rates.used(connection, [lane.rate_key]).get(lane.rate_key, (0, 0.0))
        if starts >= rate.size:
            return (
                f"It is at its rate limit of {rate.size} in {duration(rate.window)}, "
                f"which lets another job start in {duration(wait)}."
            )
    return None


def _how_long(seconds: float) -> str:
    return "until it is resumed" if seconds == float("inf") else f"for another {duration(seconds)}"
