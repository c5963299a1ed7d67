"""A handle on a group. Its id is all that another process needs to rebuild it."""

import time
from contextlib import suppress
from typing import Any, Self

import anyio
import msgspec

from potatoq_sa.api.result import AsyncResult
from potatoq_sa.model import record, values
from potatoq_sa.model.exceptions import NotRegistered
from potatoq_sa.model.job import Members
from potatoq_sa.model.record import Record
from potatoq_sa.model.workflow import GROUP_TASK, Counts
lazy from potatoq_sa.api.app import Potatoq


class GroupResult(AsyncResult):
    __slots__ = ("_members",)

    def __init__(self, id: str, app: Potatoq, members: Members | None = None) -> None:
        super().__init__(values.label("A group's id", str(id)), app)
        self._members = members

    @classmethod
    def empty(cls, id: str, app: Potatoq) -> Self:
        result = cls(id, app, members := Members("", []))
        result._final = Record(record.SUCCESS, GROUP_TASK, "[]", members=members)
        return result

    def __repr__(self) -> str:
        return f"<GroupResult {self.id}>"

    @property
    def results(self) -> list[AsyncResult]:
        """One for each member, in order. There are none if the group has no record."""
        self._members = self._members or self._record().members
        return [self._member(id, kind) for id, kind in self._members.each()] if self._members else []

    children = results

    def _member(self, id: str, kind: Any) -> AsyncResult:
        if isinstance(kind, list):
            return GroupResult(id, self.app)
        with suppress(NotRegistered):
            return AsyncResult(id, self.app, not self.app.tasks.plan(kind).options.ignore_result)
        return AsyncResult(id, self.app)

    def counts(self) -> Counts:
        """How many members there are, have succeeded, and are dead. It takes one query."""
        return self.app.results.counts(self.id)

    def completed_count(self) -> int:
        return self.counts().succeeded

    def get(self, timeout: float | None = None, propagate: bool = True) -> Any:
        """The members' results. With `propagate=False`, a failed member's exception takes its place."""
        deadline = _Deadline(timeout)
        found = super().get(timeout, propagate)
        if isinstance(found, list):
            return found
        return [member.get(deadline.left, propagate) if member._kept else None for member in self.results]

    async def aget(self, timeout: float | None = None, propagate: bool = True) -> Any:
        deadline = _Deadline(timeout)
        found = await super().aget(timeout, propagate)
        if isinstance(found, list):
            return found
        members = await anyio.to_thread.run_sync(lambda: self.results)
        return [await member.aget(deadline.left, propagate) if member._kept else None for member in members]

    join = get


class _Deadline(msgspec.Struct):
    timeout: float | None
    began: float = msgspec.field(default_factory=time.monotonic)

    @property
    def left(self) -> float | None:
        return None if self.timeout is None else max(self.began + self.timeout - time.monotonic(), 0.0)
