"""The pages. None of them changes anything."""

from datetime import UTC, datetime, timedelta

from flask import request

from potatoq_sa.api.app import Potatoq
from potatoq_sa.dashboard import query
from potatoq_sa.dashboard.charts import Chart, round_count, round_seconds
from potatoq_sa.dashboard.rendering import render
from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError, PotatoqError
from potatoq_sa.model.filters import STATES, UNFINISHED
from potatoq_sa.model.views import Count, JobView

_BARS = 60
_TOP_ERRORS = 5
_SCHEDULES = 100  # to a page
_OVERDUE = timedelta(minutes=1)
_LIVE_STATES = (*UNFINISHED, "dead")


class Pages:
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._jobs = app.jobs

    def overview(self) -> str:
        period = request.args.get("period", "1h")
        if period not in query.PERIODS:
            values.refuse("period", period, f"one of {', '.join(query.PERIODS)}")
        minutes = self._jobs.activity(query.PERIODS[period] // timedelta(minutes=1))
        step = len(minutes) // _BARS
        bars = [minutes[start : start + step] for start in range(0, len(minutes), step)]
        return render(
            self._app,
            "overview",
            period=period,
            periods=query.PERIODS,
            step=step,
            succeeded=Chart.of([(bar[0].minute, sum(m.succeeded for m in bar)) for bar in bars], round_count),
            failed=Chart.of([(bar[0].minute, sum(m.failed for m in bar)) for bar in bars], round_count),
            lag=Chart.of([(bar[0].minute, max(m.lag for m in bar)) for bar in bars], round_seconds),
            counts=self._counts(_LIVE_STATES, {}),
            queues=self._jobs.queues(),
            workers=[worker for worker in self._jobs.workers() if worker.state == "alive"],
            errors=self._jobs.errors(_TOP_ERRORS),
        )

    def jobs(self) -> str:
        # A form sends its blanks.
        given = {name: text for name, text in query.given().items() if text.strip()}
        cursor = request.args.get("cursor")
        # The rarer endings are counted only when asked for, since each count searches the history.
        counted = [state for state in STATES if state in (*_LIVE_STATES, "succeeded", given.get("state"))]
        return render(
            self._app,
            "jobs",
            found=self._jobs.list(cursor=cursor, **query.filters(given)),
            given=given,
            cursor=cursor,
            states=STATES,
            periods=query.PERIODS,
            counts=self._counts(tuple(counted), given),
            plans=self._app.tasks.plans().values(),
        )

    def job(self) -> str | tuple[str, int]:
        id = request.args.get("id", "").strip()
        job, explanation = self._jobs.get(id), self._jobs.explain(id)
        if job is None:
            return render(self._app, "problem", heading=f"No job {id}", reason=explanation), 404
        workflow = self._jobs.list(workflow=job.workflow) if job.workflow else None
        steps = sorted(workflow.jobs, key=_turn) if workflow else []
        return render(self._app, "job", job=job, explanation=explanation, workflow=workflow, steps=steps)

    def errors(self) -> str:
        return render(self._app, "errors", errors=self._jobs.errors())

    def queues(self) -> str:
        paused = {pause.name: pause for pause in self._jobs.paused() if pause.kind == "task"}
        homes = {plan.name: plan.stream.queue for plan in self._app.tasks.plans().values()}
        tasks = sorted({*homes, *paused})
        return render(
            self._app, "queues", queues=self._jobs.queues(), tasks=tasks, homes=homes, paused=paused
        )

    def schedules(self) -> str:
        after = request.args.get("after")
        found = self._app.schedules.list(_SCHEDULES + 1, after)
        return render(
            self._app,
            "schedules",
            schedules=found[:_SCHEDULES],
            after=after,
            more=len(found) > _SCHEDULES,
            overdue=datetime.now(UTC) - _OVERDUE,
        )

    def workers(self) -> str:
        return render(self._app, "workers", workers=self._jobs.workers())

    def problem(self, error: PotatoqError) -> tuple[str, int]:
        if isinstance(error, ConfigurationError | LookupError | TypeError):
            return render(self._app, "problem", heading="That can't be done", reason=str(error)), 400
        return render(self._app, "problem", heading="The queue isn't available", reason=str(error)), 503

    def _counts(self, states: tuple[str, ...], given: dict[str, str]) -> dict[str, Count]:
        return {state: self._jobs.count(**query.filters(given | {"state": state})) for state in states}


def _turn(step: JobView) -> tuple[int, datetime]:
    """A workflow's steps in the order in which they ran, and then in which they will."""
    to_come = {"ready": 1, "scheduled": 1, "waiting": 2}.get(step.state, 0)
    return to_come, step.at if to_come else step.started_at or step.at
