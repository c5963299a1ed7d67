"""What the database was asked and what that took, counted rather than timed."""

from contextlib import contextmanager
from unittest.mock import patch

from sqlalchemy import event

from potatoq_sa.store.dialects.postgresql import direct

_ROWS_READ = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^potatoq'"
_INSTRUCTIONS_FOR_A_ROW = 10  # about the least that SQLite spends on passing over one


@contextmanager
def statements(app):
    """The SQL that the app sends on its own connections, each with its parameters."""
    sent = []

    def note(connection, cursor, statement, parameters, context, many):
        sent.append((statement, parameters))

    def note_direct(statement, connection, values):
        if connection.engine is app.database.engine:
            sent.append((statement.raw.decode(), values))
        return send_direct(statement, connection, values)

    send_direct = direct.Statement.rows
    event.listen(app.database.engine, "before_cursor_execute", note)
    try:
        with patch.object(direct.Statement, "rows", note_direct):
            yield sent
    finally:
        event.remove(app.database.engine, "before_cursor_execute", note)


def rows_read(app, work, *args):
    """By one store function, in a transaction. On SQLite it is an estimate."""

    def on_postgres(connection):
        before = connection.exec_driver_sql(_ROWS_READ).scalar()
        work(connection, *args)
        return connection.exec_driver_sql(_ROWS_READ).scalar() - before

    def on_sqlite(connection):
        calls, driver = [], connection.connection.driver_connection
        driver.set_progress_handler(lambda: calls.append(None), _INSTRUCTIONS_FOR_A_ROW)
        work(connection, *args)
        driver.set_progress_handler(None, 0)
        return len(calls)

    return app.database.transaction(on_sqlite if app.database.dialect.name == "sqlite" else on_postgres)
