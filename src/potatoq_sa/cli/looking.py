"""The commands that only read."""

import json
from typing import Any

import click

from potatoq_sa.cli import output
from potatoq_sa.cli.options import filter_options, json_option, with_app
from potatoq_sa.cli.output import Styled
from potatoq_sa.model.times import duration, instant
from potatoq_sa.model.views import ErrorGroup, JobDetail, QueueView
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.api.doctor import examine

_SHOWN_ERRORS = 5


@click.command()
@json_option
@with_app
def status(app: Potatoq, as_json: bool) -> None:
    """Show queues' depth and lag, the workers and common errors."""
    queues, paused, errors = app.jobs.queues(), app.jobs.paused(), app.jobs.errors(_SHOWN_ERRORS)
    alive = [worker for worker in app.jobs.workers() if worker.state == "alive"]
    if as_json:
        output.as_json({"queues": queues, "workers": alive, "paused": paused, "errors": errors})
        return
    output.table(["QUEUE", "READY", "SCHEDULED", "RUNNING", "DEAD", "LAG", ""], map(_queue_row, queues))
    output.say()
    output.say(f"Workers: {len(alive)}, with {sum(worker.slots for worker in alive):,} slots.")
    if tasks := [pause.name for pause in paused if pause.kind == "task"]:
        output.say(Styled(f"Paused tasks: {', '.join(tasks)}", "yellow"))
    if errors:
        output.say()
        rows = [(group.count, group.task, group.last_at, _error(group)) for group in errors]
        output.table(["DEAD", "TASK", "LAST (UTC)", "ERROR"], rows)
    if any(count.capped for queue in queues for count in (queue.ready, queue.scheduled, queue.dead)):
        output.say()
        output.say("A count with + is capped: there are at least that many.")


def _error(group: ErrorGroup) -> str:
    return group.error + f" (one of {group.messages:,} messages)" * (group.messages > 1)


def _queue_row(queue: QueueView) -> list[object]:
    notes = ["paused"] * queue.paused + ["no worker"] * (not queue.served)
    counts = (queue.ready, queue.scheduled, queue.running, queue.dead)
    return [
        queue.name or "(not assigned yet)",
        *counts,
        duration(queue.lag),
        Styled(", ".join(notes), "yellow"),
    ]


@click.command()
@filter_options
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--cursor", help="Go on from where the last page ended.")
@json_option
@with_app
def jobs(app: Potatoq, limit: int, cursor: str | None, as_json: bool, **filters: Any) -> None:
    """List jobs."""
    page, count = app.jobs.list(limit=limit, cursor=cursor, **filters), app.jobs.count(**filters)
    if as_json:
        output.as_json(
            {"jobs": page.jobs, "count": count, "next_cursor": page.next_cursor, "partial": page.partial}
        )
        return
    if page.jobs:
        rows = [
            (job.id, output.state(job.state), job.task, job.queue, job.at, job.error or job.arguments)
            for job in page.jobs
        ]
        output.table(["ID", "STATE", "TASK", "QUEUE", "TIME (UTC)", "ERROR OR ARGUMENTS"], rows)
        output.say()
    capped = " (the count is capped)" * count.capped
    output.say(f"{len(page.jobs)} of {output.jobs(count)}{capped}.")
    if page.next_cursor:
        why = "The search stopped early. To go on" if page.partial else "For the next page"
        output.say(f"{why}, add --cursor {page.next_cursor}")


@click.command()
@click.argument("id")
@json_option
@with_app
def show(app: Potatoq, id: str, as_json: bool) -> None:
    """Show one job, its attempts, and why it is where it is."""
    job, explanation = app.jobs.get(id), app.jobs.explain(id)
    if job is None:
        raise click.ClickException(explanation)
    if as_json:
        output.as_json(
            {**{name: getattr(job, name) for name in job.__struct_fields__}, "explanation": explanation}
        )
        return
    output.say(Styled(explanation, "bold"))
    output.say()
    output.facts({name: fact for name, fact in _facts(job).items() if fact is not None})
    for number, attempt in enumerate(job.attempts, 1):
        when = f" at {instant(attempt.failed_at)}" if attempt.failed_at else ""
        output.say()
        output.say(Styled(f"Attempt {number} failed{when}: {attempt.summary}", "red"))
    for line in job.attempts[-1].traceback.rstrip().split("\n") if job.attempts else ():
        output.say(f"  {line}")


def _facts(job: JobDetail) -> dict[str, object]:
    def spelled(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    return {
        "id": job.id,
        "task": job.task,
        "state": output.state(job.state),
        "queue": job.queue or None,
        "priority": job.priority or None,
        "args": spelled(job.args) if job.args else None,
        "kwargs": spelled(job.kwargs) if job.kwargs else None,
        "result": spelled(job.result) if job.state == "succeeded" else None,
        "progress": job.progress and f"{job.progress.state} {spelled(job.progress.info)}",
        "retries": job.retries or None,
        "enqueued (UTC)": job.enqueued_at,
        "started (UTC)": job.started_at,
        "expires (UTC)": job.expires_at,
        "worker": job.worker,
        "workflow": job.workflow,
        "schedule": job.schedule,
    }


@click.command()
@json_option
@with_app
def workers(app: Potatoq, as_json: bool) -> None:
    """List the workers, and what each is running."""
    found = app.jobs.workers()
    if as_json:
        output.as_json(found)
        return
    if not found:
        output.say("No worker has reported in the last hour.")
        return
    output.table(
        ["WORKER", "STATE", "QUEUES", "JOBS", "SLOTS", "SEEN (UTC)"],
        [
            (
                each.name,
                output.state(each.state),
                ", ".join(each.queues) or "all",
                each.busy,
                each.slots,
                each.seen_at,
            )
            for each in found
        ],
    )
    if rows := [
        (job.id, each.name, job.task, job.at, job.arguments) for each in found for job in each.running
    ]:
        output.say()
        output.table(["ID", "WORKER", "TASK", "STARTED (UTC)", "ARGUMENTS"], rows)
    if hidden := sum(each.busy - len(each.running) for each in found):
        output.say(f"And {hidden:,} more: see `jobs --state running`.")


@click.command()
@json_option
@with_app
def doctor(app: Potatoq, as_json: bool) -> None:
    """Look for what keeps jobs from running. Exits with 1 if it finds a fault."""
    findings = examine(app)
    if as_json:
        output.as_json(findings)
    else:
        for finding in findings:
            mark, style = ("FAULT", "red") if finding.fix else ("ok", "")
            output.say(Styled(f"{mark:<6}{finding.check}: {finding.message}", style))
            if finding.fix:
                output.say(f"      Fix: {finding.fix}")
    if any(finding.fix for finding in findings):
        raise SystemExit(1)


COMMANDS = [status, jobs, show, workers, doctor]
