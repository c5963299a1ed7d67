"""What `alembic revision --autogenerate` and `alembic check` see of us: pinned steps, never tables."""

from dataclasses import dataclass
from typing import Any

from alembic.autogenerate import renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import MigrateOperation, OpContainer, UpgradeOps
from alembic.util import to_list

from potatoq_sa.migrations import INCLUDED
from potatoq_sa.migrations.migration import Migration
from potatoq_sa.migrations.pins import pinned_step
from potatoq_sa.migrations.steps import STEPS


@dataclass
class MoveOp(MigrateOperation):
    from_: int
    to: int
    schema: str | None

    @property
    def direction(self) -> str:
        return "upgrade" if self.to > self.from_ else "downgrade"

    def reverse(self) -> Placeholder:
        return Placeholder(self)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return (f"{self.direction}_potatoq_sa", self.schema, self.from_, self.to)


class Placeholder(OpContainer):
    """Nothing, until it is reversed. Alembic makes the downgrade by reversing the upgrade, and its order."""

    def __init__(self, move: MoveOp) -> None:
        super().__init__()
        self._move = move

    def reverse(self) -> MoveOp:
        return self._move


@renderers.dispatch_for(Placeholder)
def _render_nothing(context: AutogenContext, placeholder: Placeholder) -> list[str]:
    return []


@renderers.dispatch_for(MoveOp)
def _render(context: AutogenContext, move: MoveOp) -> str:
    context.imports.add("import potatoq_sa.migrations")
    op = (context.opts.get("alembic_module_prefix") or "op.").removesuffix(".")
    schema = f", schema={move.schema!r}" if move.schema else ""
    return f"potatoq_sa.migrations.{move.direction}({op}, from_={move.from_}, to={move.to}{schema})"


def propose_steps(context: AutogenContext, upgrade_ops: UpgradeOps) -> None:
    for metadata in to_list(context.metadata, []):
        if INCLUDED in metadata.info:
            schema = metadata.info[INCLUDED]
            migration = Migration(context.migration_context, schema)
            step = migration.applied()
            # After `app.migrate()` the database is current, but the history still couldn't build another.
            if history := context.migration_context.script:
                step = min(step, pinned_step(history, upgrade_ops.upgrade_token, migration.uses))
            if step < len(STEPS):
                # First in both directions. Where DDL commits as it goes, the user's own couldn't be run
                # again after our upgrade was interrupted, or our downgrade refused.
                upgrade_ops.ops.insert(0, MoveOp(step, len(STEPS), schema))
                upgrade_ops.ops.append(Placeholder(MoveOp(len(STEPS), step, schema)))


def hide_our_tables(context: AutogenContext) -> None:
    """Keep Alembic from logging each of our tables as removed. It has no public way to add a filter."""

    def is_visible(name: str | None, kind: str, parents: object) -> bool:
        return kind != "table" or not _is_ours(context, name)

    getattr(context, "_name_filters", []).append(is_visible)


def leave_our_tables_alone(context: AutogenContext, upgrade_ops: UpgradeOps) -> None:
    """Only steps may change our tables, even where the user's metadata has reflected them."""
    upgrade_ops.ops[:] = [
        op for op in upgrade_ops.ops if not _is_ours(context, getattr(op, "table_name", None))
    ]


def _is_ours(context: AutogenContext, name: str | None) -> bool:
    if name is None or not name.startswith("potatoq_"):
        return False
    known = any(name in step.TABLES for step in STEPS)
    # One that neither we nor the user declare was made by a newer release.
    return known or all(table.name != name for table in context.table_key_to_table.values())
