"""The values of an IN. PyMySQL spells a tuple faster than SQLAlchemy expands one, but aiomysql can't."""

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


def parameter(name: str | None, values: object) -> ColumnElement[Any]:
    return _Listed(bindparam(name, values, _AsIs()), bindparam(name, values, _AsIs(), expanding=True))


@compiles(_Listed)
def _compile(element: _Listed, compiler: SQLCompiler, **options: Any) -> str:
    whole, expanded = element.clauses
    return compiler.process(whole if compiler.dialect.driver == "pymysql" else expanded, **options)
