"""The `alembic.plugins` entry point. It runs in the middle of `import alembic`, so it imports on use."""

lazy from alembic.autogenerate.api import AutogenContext
lazy from alembic.operations.ops import UpgradeOps
lazy from alembic.runtime.plugins import Plugin
lazy from alembic.util import DispatchPriority, PriorityDispatchResult

lazy from potatoq_sa.migrations import autogenerate


def setup(plugin: Plugin) -> None:
    plugin.add_autogenerate_comparator(_before_comparing, "autogenerate", priority=DispatchPriority.FIRST)
    plugin.add_autogenerate_comparator(_after_comparing, "autogenerate", priority=DispatchPriority.LAST)


def _before_comparing(context: AutogenContext, upgrade_ops: UpgradeOps) -> PriorityDispatchResult:
    autogenerate.hide_our_tables(context)
    return PriorityDispatchResult.CONTINUE


def _after_comparing(context: AutogenContext, upgrade_ops: UpgradeOps) -> PriorityDispatchResult:
    autogenerate.leave_our_tables_alone(context, upgrade_ops)
    autogenerate.propose_steps(context, upgrade_ops)
    return PriorityDispatchResult.CONTINUE
