"""A handle on one job: its state, its result, and the way to revoke it."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
import msgspec

from potatoq_sa.model import record
from potatoq_sa.model.codec import decode_value
from potatoq_sa.model.exceptions import (
    ConfigurationError,
    NotRegistered,
    ResultTimeout,
    TaskFailedError,
    TaskRevokedError,
)
from potatoq_sa.model.record import Record
from potatoq_sa.store import cancelling
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.api.registry import current_app


class AsyncResult:
    __slots__ = ("_final", "_kept", "app", "id", "parent")

    def __init__(self, id: str, app: Potatoq | None = None, kept: bool = True) -> None:
        if app is None:
            app = current_app()
        self.id = id
        self.app = app
        self.parent: AsyncResult | None = None  # the step before, in the process that sent the workflow
        self._kept = kept
        self._final: Record | None = None

    def __repr__(self) -> str:
        return f"<AsyncResult {self.id}>"

    def __str__(self) -> str:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AsyncResult) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def state(self) -> str:
        return self._record().state

    @property
    def info(self) -> Any:
        """The result, the exception, or the progress meta, according to the state."""
        return self._info(self._record())

    status = state
    result = info

    @property
    def task_id(self) -> str:
        return self.id

    @property
    def traceback(self) -> str | None:
        failure = self._record().failure
        return failure.traceback if failure else None

    def ready(self) -> bool:
        return self._record().ready

    def successful(self) -> bool:
        return self.state == record.SUCCESS

    def failed(self) -> bool:
        return self.state == record.FAILURE

    def get(self, timeout: float | None = None, propagate: bool = True) -> Any:
        """Wait for the result. A dead job's exception is raised, or with `propagate=False` returned."""
        found = self._before_waiting()
        if not found:
            with self.app.results.watch(self.id) as future, suppress(TimeoutError):
                found = future.result(timeout)
        return self._answer(found or self._record(), timeout, propagate)

    async def aget(self, timeout: float | None = None, propagate: bool = True) -> Any:
        found = self._before_waiting()
        if not found:
            with self.app.results.watch(self.id) as future, anyio.move_on_after(timeout):
                found = await asyncio.wrap_future(future)
        return self._answer(found or await anyio.to_thread.run_sync(self._record), timeout, propagate)

    def revoke(self, terminate: bool = False) -> bool:
        """Cancel the job if it is waiting. A running one isn't retried, and with `terminate` is stopped.

        On a workflow's result, it revokes every step. Returns whether there was an unfinished job to revoke.
        """
        if self.app.conf.task_always_eager:
            return False
        if self.app.database.transaction(cancelling.revoke, self.id, terminate):
            return True
        if self.app.conf.broker and not self.app.results.read_many([self.id]):
            broker: Any = self.app.destination
            return bool(broker.revoke_unseen(self.id, terminate))
        return False

    def _record(self) -> Record:
        return self._final or self._remember(self.app.results.read(self.id))

    def _remember(self, found: Record) -> Record:
        # Not a failure: a dead job can be retried.
        if found.state == record.SUCCESS:
            self._final = found
        return found

    def _before_waiting(self) -> Record | None:
        if not self._kept and not self.app.conf.task_always_eager:
            raise ConfigurationError("This task has ignore_result=True, so get() would wait for ever.")
        return self._final

    def _answer(self, found: Record, timeout: float | None, propagate: bool) -> Any:
        if not found.ready:
            hint = " Has its transaction committed?" if found.state == record.UNKNOWN else ""
            raise ResultTimeout(f"Job {self.id} is still {found.state} after {timeout} s.{hint}")
        info = self._info(self._remember(found))
        if propagate and found.state != record.SUCCESS:
            raise info
        return info

    def _info(self, found: Record) -> Any:
        if found.failure:
            return found.failure.exception()
        if found.state == record.FAILURE:
            return TaskFailedError(f"Job {self.id} is dead.")
        if found.state == record.REVOKED:
            return TaskRevokedError(f"Job {self.id} was {found.reason}.")
        if found.value is None:
            return None
        if found.state == record.SUCCESS and found.task:
            return self._decoded(found.members.kinds if found.members else found.task, found.value)
        return decode_value(found.value)

    def _decoded(self, kind: str | list[Any], text: str) -> Any:
        """By the return annotation of the task, or for a group, of each member's."""
        if isinstance(kind, list):
            kinds = (member for count, member in kind for _ in range(count))
            parts = msgspec.json.decode(text, type=list[msgspec.Raw])
            return [
                self._decoded(member, str(part, "utf-8")) for member, part in zip(kinds, parts, strict=True)
            ]
        if text == "null":
            return None
        with suppress(NotRegistered):
            return self.app.tasks.plan(kind).codec.decode_result(text)
        return decode_value(text)
