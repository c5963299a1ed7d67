"""Millions of rows in little time, as SQL copies of one that the library wrote."""

from sqlalchemy import inspect

from benchmarks.watching import engine, sql


def keep_sample(table: str, name: str) -> None:
    """Moves the table's rows, of which there should be one, into a new table."""
    sql(f"CREATE TABLE {name} AS SELECT * FROM {table} LIMIT 1")
    sql(f"TRUNCATE {table}")


def copy_sample(name: str, table: str, count: int, /, **changes: str) -> None:
    """Each change is a SQL expression, in which `n` numbers the copies from zero."""
    columns = [column["name"] for column in inspect(engine()).get_columns(table) if "identity" not in column]
    values = ", ".join(changes.get(column, column) for column in columns)
    source = f"{name}, generate_series(0, {count - 1}) AS n"
    sql(f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {source}")
