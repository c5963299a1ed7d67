"""Naming the index in every statement on the jobs table.

A queue swings between empty and huge, so the optimiser often prefers to scan it. In InnoDB that is worse than
slow: a scan that locks waits for every row that it meets, such as one in an application's open transaction.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import BinaryExpression, BooleanClauseList, FromClause
from sqlalchemy.dialects.mysql.base import MySQLCompiler
from sqlalchemy.sql import operators

from potatoq_sa.store.tables import jobs

IN_LIST: operators.custom_op[bool] = operators.custom_op("IN", precedence=5, is_comparison=True)

# Always true. Where a statement needs no column but the key, even a hint doesn't rule out a scan.
UNCOVERED = jobs.c.losses.is_not(None)

# The first of these columns that a statement pins decides.
_INDEXES = {
    "seq": "PRIMARY",
    "id": "potatoq_jobs_id",
    "after_id": "potatoq_jobs_after",
    "unique_key": "potatoq_jobs_twins",
    "order_key": "potatoq_jobs_ordered",
    "workflow": "potatoq_jobs_workflow",
    "worker": "potatoq_jobs_held",
    "lane": "potatoq_jobs_lanes",
    "state": "potatoq_jobs_ready",
}


class HintingCompiler(MySQLCompiler):
    def visit_table(self, table: Any, **options: Any) -> str:  # type: ignore[override]
        text: str = super().visit_table(table, **options)  # type: ignore[no-untyped-call]
        return (
            text + self._hint(table) if options.get("asfrom") and "enclosing_alias" not in options else text
        )

    def visit_alias(self, alias: Any, **options: Any) -> str:  # type: ignore[override]
        options.pop("enclosing_alias", None)
        text: str = super().visit_alias(alias, **options)  # type: ignore[no-untyped-call]
        return text + self._hint(alias) if options.get("asfrom") else text

    def visit_select(self, select: Any, **options: Any) -> str:  # type: ignore[override]
        options.pop("enclosing_alias", None)
        return str(super().visit_select(select, **options))  # type: ignore[no-untyped-call]

    def delete_table_clause(self, delete: Any, table: Any, others: Any, **options: Any) -> str:  # type: ignore[override]
        if others or not self._hint(table):
            return super().visit_table(table, asfrom=True, iscrud=True)  # type: ignore[no-untyped-call,no-any-return]
        # Only the form for several tables takes a hint.
        name = self.preparer.format_table(table)
        return f"{name} USING {name}{self._hint(table)}"

    def _hint(self, table: FromClause) -> str:
        if not self.stack or getattr(table, "element", table) is not jobs:
            return ""
        pinned = set(_pinned(getattr(self.stack[-1]["selectable"], "whereclause", None), table))
        return next((f" FORCE INDEX ({index})" for name, index in _INDEXES.items() if name in pinned), "")


def _pinned(condition: object, table: FromClause) -> Iterator[str]:
    """The table's columns for which the condition names the values."""
    if isinstance(condition, BooleanClauseList) and condition.operator is operators.and_:
        for part in condition.clauses:
            yield from _pinned(part, table)
    elif isinstance(condition, BinaryExpression) and getattr(condition.left, "table", None) is table:
        name = condition.left.name
        # Lanes are walked in order, one after another.
        if condition.operator in (operators.eq, operators.in_op, IN_LIST) or name == "lane":
            yield name
