"""What the worker logs about jobs, and how its lines look."""

import logging
import re
from collections.abc import Sequence
from contextvars import Context
from typing import TYPE_CHECKING

from potatoq_sa.api.hooks import call_each
from potatoq_sa.api.request import Request, current_job
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, Meta
from potatoq_sa.model.outcomes import Again, Cancelled, Succeeded
from potatoq_sa.store.settling import Death, Finished

if TYPE_CHECKING:
    from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class TextFormatter(logging.Formatter):
    def __init__(self, carried: Sequence[str]) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(process)d %(origin)s%(message)s")
        self._carried = carried

    def format(self, record: logging.LogRecord) -> str:
        job = current_job.get()
        origin = [f"{job.stream.task}[{job.id}]"] if job else []
        origin += [
            f"{name}={value}" for name in self._carried if (value := vars(record).get(name)) is not None
        ]
        record.origin = f"{' '.join(origin)}: " if origin else ""
        # An argument or an exception's text must not drive the terminal, or pass for a line of its own.
        text = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", super().format(record))
        return text.replace("\n", "\n  ")


def configure(app: "Potatoq", level: str) -> None:
    """Leaves the handlers alone if the application has set up its own."""
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter(list(app.hooks.carried)))
    logging.basicConfig(level=level, handlers=[handler])
    log.setLevel(level)


def report_outcomes(app: "Potatoq", finished: Sequence[Finished]) -> None:
    """Successes are logged at DEBUG: a line for each would cost more than the job."""
    verbose = log.isEnabledFor(logging.DEBUG)
    for job, outcome in finished:
        if type(outcome) is Succeeded:
            if verbose:
                _log_in_context(app, job, logging.DEBUG, "Succeeded.")
        elif type(outcome) is Cancelled:
            _log_in_context(app, job, logging.INFO, f"Was {outcome.ending}.")
        elif type(outcome) is Again and outcome.failure:
            when = f" in {outcome.when:.1f} s" if isinstance(outcome.when, float) else ""
            _log_in_context(
                app, job, logging.WARNING, f"Will run again{when}, after {outcome.failure.summary}"
            )


def report_deaths(app: "Potatoq", deaths: Sequence[Death]) -> None:
    for job, failure in deaths:
        _log_in_context(app, job, logging.ERROR, f"Is dead.\n{failure.traceback.rstrip()}", failure)


def _log_in_context(app: "Potatoq", job: Job, level: int, text: str, death: Failure | None = None) -> None:
    def in_context() -> None:
        app.hooks.restore(Meta.load(job.meta))
        fields = {"task_name": job.stream.task, "task_id": job.id}
        log.log(level, "%s[%s]: %s", job.stream.task, job.id, text, extra=fields)
        if death and app.hooks.dead:
            call_each(app.hooks.dead, Request.of(job), death.exception())

    Context().run(in_context)
