"""The schema's history. Step N is `STEPS[N - 1]`.

Users' revisions name steps by number, so a released step never changes and imports nothing that may.
A new step only adds, so that workers on the previous release keep running.
"""

from typing import Protocol

from alembic.operations import Operations

from potatoq_sa.migrations.steps import step_1


class Step(Protocol):
    TABLES: tuple[str, ...]  # those that it creates

    def upgrade(self, op: Operations, schema: str | None) -> None: ...

    def downgrade(self, op: Operations, schema: str | None) -> None: ...


STEPS: list[Step] = [step_1]
