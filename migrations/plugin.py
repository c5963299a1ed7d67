"""The `alembic.plugins` entry point. It runs in the middle of `import alembic`, so it imports on use."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.operations.ops import UpgradeOps
    from alembic.runtime.plugins import Plugin
    from alembic.util import PriorityDispatchResult


def setup(plugin: Plugin) -> None:
    from alembic.util import DispatchPriority

    plugin.add_autogenerate_comparator(_before_comparing, "autogenerate", priority=DispatchPriority.FIRST)
    plugin.add_autogenerate_comparator(_after_comparing, "autogenerate", priority=DispatchPriority.LAST)


def _before_comparing(context: AutogenContext, upgrade_ops: UpgradeOps) -> PriorityDispatchResult:
    from alembic.util import PriorityDispatchResult

    from potatoq_sa.migrations import autogenerate

    autogenerate.hide_our_tables(context)
    return PriorityDispatchResult.CONTINUE


def _after_comparing(context: AutogenContext, upgrade_ops: UpgradeOps) -> PriorityDispatchResult:
    from alembic.util import PriorityDispatchResult

    from potatoq_sa.migrations import autogenerate

    autogenerate.leave_our_tables_alone(context, upgrade_ops)
    autogenerate.propose_steps(context, upgrade_ops)
    return PriorityDispatchResult.CONTINUE


class _IterableModule(ModuleType):
    """Some Alembic releases iterate over an entry point, and the others want a module. This suits both."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self


sys.modules[__name__].__class__ = _IterableModule
