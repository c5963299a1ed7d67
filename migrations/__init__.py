"""The queue's schema: `migrate()` on its own, or `include()` in your Alembic history.

Every `import alembic` loads this package, and a web process may too, so the rest is imported on use.
"""

from collections.abc import Sequence
from types import ModuleType

from sqlalchemy import MetaData
lazy from alembic.operations import Operations

from potatoq_sa.model.exceptions import ConfigurationError
lazy from potatoq_sa.migrations.migration import Migration, upgrade_to_latest
lazy from potatoq_sa.store.database import Database

__all__ = ["downgrade", "include", "migrate", "upgrade"]

INCLUDED = "potatoq_sa.schema"


def migrate(database: Database) -> None:
    """Create the tables, or bring them up to date. Any number of processes may call this at once."""
    database.transaction(upgrade_to_latest, database.schema, check_schema=False)


def include[Target: MetaData | Sequence[MetaData]](
    target_metadata: Target, schema: str | None = None
) -> Target:
    """Make `alembic revision --autogenerate` write our steps into your history. Returns its argument."""
    members = target_metadata if isinstance(target_metadata, Sequence) else [target_metadata]
    if not members or not all(isinstance(member, MetaData) for member in members):
        raise ConfigurationError(
            f"include() needs the MetaData that env.py gives to Alembic, not {target_metadata!r}. "
            "Pass Base.metadata, or MetaData() if you have no models."
        )
    members[0].info[INCLUDED] = schema
    return target_metadata


def upgrade(op: Operations | ModuleType, *, from_: int, to: int, schema: str | None = None) -> None:
    """In a revision: apply the steps after `from_`, up to `to`. Those already applied are skipped."""
    Migration(op.get_context(), schema).upgrade(from_, to)


def downgrade(op: Operations | ModuleType, *, from_: int, to: int, schema: str | None = None) -> None:
    """In a revision: undo the steps after `to`. Refuses to drop the tables while they hold jobs."""
    Migration(op.get_context(), schema).downgrade(from_, to)
