"""What the steps of a workflow pass to each other. The store and eager mode both follow these rules."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from potatoq_sa.model.codec import encode_value
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, NewJob, Step, Stream

GROUP_TASK = "potatoq.group"
"""The task of a gathering job. No worker runs it: it succeeds with its last member."""

MAX_GROUP_BYTES = 64 * 2**20

ANY_POSITION = -1


class Counts(NamedTuple):
    total: int
    succeeded: int
    failed: int


class Casualty(msgspec.Struct):
    """The input of an errback that takes a request, an exception and a traceback."""

    id: str
    stream: Stream
    retries: int
    meta: str | None
    failure: Failure

    @property
    def job(self) -> Job:
        return Job(0, self.id, "", self.stream, 0, self.retries, meta=self.meta)

    @staticmethod
    def load(text: str) -> Casualty:
        return msgspec.json.decode(text, type=Casualty)


class _OnlyStep(msgspec.Struct, gc=False):
    step: Step | None = None


_decode_step = msgspec.json.Decoder(_OnlyStep).decode
_NO_STEP = Step()


def is_step(meta: str | None) -> bool:
    return meta is not None and '"step":{' in meta


def is_awaited(meta: str | None) -> bool:
    return meta is not None and '"awaited":true' in meta


def step_in(meta: str | None) -> Step:
    return _decode_step(meta or "{}").step or _NO_STEP


def name_of(job: Job | NewJob, step: Step) -> str:
    """What the jobs that wait for this one call it."""
    return step.handle or job.id


def places(step: Step) -> dict[str, int]:
    """For each group that the step is somewhere inside, the position of the member that it is part of."""
    return dict(step.within) | ({step.group: step.position} if step.group else {})


def holds_up(dead: Step, waiting: Step) -> bool:
    """Of two steps of one workflow. Only the members of a group don't depend on each other."""
    theirs = places(dead)
    return all(theirs.get(group, position) == position for group, position in places(waiting).items())


def at_positions(meta: str | None, positions: Iterable[int]) -> list[str]:
    """Copies of the meta of a step at `ANY_POSITION`. Encoding each would cost more than the rest of it."""
    before, _, after = (meta or "").rpartition(f'"position":{ANY_POSITION}')
    return [f'{before}"position":{position}{after}' for position in positions]


def input_after_success(step: Step, result: str | None) -> str | None:
    return None if step.immutable else result or "null"


def input_after_death(step: Step, dead: Job, failure: Failure) -> str | None:
    if step.immutable:
        return None
    if step.takes_exception:
        return msgspec.json.encode(Casualty(dead.id, dead.stream, dead.retries, dead.meta, failure)).decode()
    return encode_value(dead.id, "the dead job's id")


def joined(size: int, results: Mapping[int, str]) -> str:
    """A group's result. Members that returned None need not be in `results`."""
    return f"[{','.join([results.get(position, 'null') for position in range(size)])}]"
