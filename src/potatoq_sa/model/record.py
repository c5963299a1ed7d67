"""A job as its caller sees it."""

from typing import NamedTuple

from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Members

PENDING = "PENDING"
STARTED = "STARTED"
RETRY = "RETRY"
SUCCESS = "SUCCESS"
FAILURE = "FAILURE"
REVOKED = "REVOKED"
UNKNOWN = "UNKNOWN"

READY_STATES = frozenset({SUCCESS, FAILURE, REVOKED})


class Record(NamedTuple):
    state: str  # one of the above, or the task's own from `update_state`
    task: str | None = None
    value: str | None = None  # the encoded result, or progress
    failure: Failure | None = None
    reason: str | None = None  # why it counts as revoked
    members: Members | None = None  # of a group

    @property
    def ready(self) -> bool:
        return self.state in READY_STATES


class Progress(NamedTuple):
    seq: int
    claim: int
    state: str
    info: str | None
