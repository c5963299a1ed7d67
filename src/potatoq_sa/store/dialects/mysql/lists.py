"""The values of an IN. PyMySQL spells a tuple faster than SQLAlchemy expands one, but aiomysql can't."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, FunctionElement, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import NullType


class _AsIs(NullType):
    """Keeps SQLAlchemy from giving a parameter its column's type."""

    _isnull = False


class _Listed(FunctionElement[Any]):
    type = _AsIs()
    inherit_cache = True


def listed(values: Collection[Any]) -> ColumnElement[Any]:
    whole = tuple(values)
    return _Listed(bindparam(None, whole, _AsIs()), bindparam(None, whole, _AsIs(), expanding=True))


@compiles(_Listed)
def _compile(element: _Listed, compiler: SQLCompiler, **options: Any) -> str:
    whole, expanded = element.clauses
    return compiler.process(whole if compiler.dialect.driver == "pymysql" else expanded, **options)
