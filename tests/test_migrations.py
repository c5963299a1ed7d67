"""`migrate()`: the schema without Alembic."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import pytest
from sqlalchemy import Column, NullPool, Text, create_engine, event, inspect, make_url, text

from potatoq_sa import Potatoq
from potatoq_sa.migrations import migrate
from potatoq_sa.migrations.dialects.postgresql import AlterTableIfAble
from potatoq_sa.migrations.steps import STEPS
from potatoq_sa.model.exceptions import OperationalError, SchemaError
from potatoq_sa.store import tables
from potatoq_sa.store.database import Database
from tests.project import working

every_database = pytest.mark.parametrize(
    "database_url", ["postgres", "sqlite", "mysql_family"], indirect=True
)

ENQUEUE = "INSERT INTO potatoq_jobs (task, payload) VALUES ('shop.send_receipt', '{}')"

POSTGRES_CATALOG = """
    SELECT c.relname::text, concat_ws(' ', a.attnum, a.attname, format_type(a.atttypid, a.atttypmod),
           a.attcollation, a.attnotnull, a.attidentity, pg_get_expr(d.adbin, d.adrelid))
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (c.oid, a.attnum) WHERE c.relname ~ '^potatoq_'
    UNION ALL SELECT indexname, indexdef FROM pg_indexes WHERE tablename ~ '^potatoq_'
    UNION ALL SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conname ~ 'potatoq_'
"""
SQLITE_CATALOG = "SELECT name, sql FROM sqlite_master WHERE tbl_name LIKE 'potatoq%'"


def engine_for(url, **options):
    return create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool, **options)


def sql(url, statement):
    with engine_for(url).begin() as connection:
        result = connection.execute(text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None


def our_tables(url, schema=None):
    return {name for name in inspect(engine_for(url)).get_table_names(schema) if name.startswith("potatoq_")}


def catalog(url):
    if url.startswith("mysql"):
        shown = (sql(url, f"SHOW CREATE TABLE {name}")[0] for name in our_tables(url))
        return sorted((name, sorted(line.strip(",") for line in ddl.splitlines())) for name, ddl in shown)
    rows = sql(url, SQLITE_CATALOG if url.startswith("sqlite") else POSTGRES_CATALOG)
    return sorted((name, " ".join((definition or "").split())) for name, definition in rows)


def assert_equals_the_definitions(url):
    """Replaces the tables with those that SQLAlchemy makes of the definitions, and compares."""
    migrated = catalog(url)
    tables.metadata.drop_all(engine_for(url))
    assert catalog(url) == []
    tables.metadata.create_all(engine_for(url))
    assert migrated == catalog(url) != []


def run_migrate(source, schema=None):
    database = Database(source, schema)
    try:
        migrate(database)
    finally:
        database.close()


def add_step(monkeypatch, *, then=None):
    def upgrade(op, schema):
        op.add_column("potatoq_jobs", Column("colour", Text), schema=schema)
        if then:
            op.execute(then)

    def downgrade(op, schema):
        op.drop_column("potatoq_jobs", "colour", schema=schema)

    steps = [*STEPS, SimpleNamespace(TABLES=(), upgrade=upgrade, downgrade=downgrade)]
    for module in ("migration", "autogenerate"):
        monkeypatch.setattr(f"potatoq_sa.migrations.{module}.STEPS", steps)


def has_colour(url):
    return "colour" in {column["name"] for column in inspect(engine_for(url)).get_columns("potatoq_jobs")}


@every_database
def test_a_migrated_schema_equals_the_table_definitions(database_url):
    run_migrate(database_url)
    assert sql(database_url, "SELECT step FROM potatoq_version") == [(tables.SCHEMA_VERSION,)]
    assert {name for step in STEPS for name in step.TABLES} == our_tables(database_url)
    assert_equals_the_definitions(database_url)


@every_database
def test_migrating_again_keeps_the_jobs(database_url):
    run_migrate(database_url)
    sql(database_url, ENQUEUE)
    run_migrate(database_url)
    assert sql(database_url, "SELECT state FROM potatoq_jobs") == [("ready",)]


@every_database
def test_a_missing_schema_names_the_command_to_run(database_url):
    database = Database(database_url)
    with pytest.raises(SchemaError, match="module:app migrate"):
        database.transaction(lambda connection: None)
    migrate(database)
    assert database.transaction(lambda connection: "works") == "works"
    database.close()


@every_database
def test_many_may_migrate_at_once(database_url):
    if name := database_url.startswith("postgresql") and make_url(database_url).database:
        sql(database_url, f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    together = Barrier(6)

    def race(_):
        together.wait()
        run_migrate(database_url)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(race, range(6)))
    assert sql(database_url, "SELECT step FROM potatoq_version") == [(len(STEPS),)]


@every_database
def test_a_new_step_keeps_the_jobs_and_the_old_release_accepts_it(database_url, monkeypatch):
    run_migrate(database_url)
    sql(database_url, ENQUEUE)
    with monkeypatch.context() as newer_release:
        add_step(newer_release)
        run_migrate(database_url)
    run_migrate(database_url)
    assert sql(database_url, "SELECT task, colour FROM potatoq_jobs") == [("shop.send_receipt", None)]
    assert sql(database_url, "SELECT step FROM potatoq_version") == [(2,)]


def test_a_step_that_fails_leaves_nothing_behind(database_url, monkeypatch):
    add_step(monkeypatch, then="SELECT no_such_function()")
    with pytest.raises(OperationalError, match="no_such_function"):
        run_migrate(database_url)
    assert our_tables(database_url) == set()


@every_database
def test_a_table_of_the_same_name_is_not_taken_over(database_url):
    sql(database_url, "CREATE TABLE potatoq_history (mine INTEGER)")
    with pytest.raises(OperationalError, match=r"potatoq_history.* already exists"):
        run_migrate(database_url)
    # MySQL can't take back the table that came before.
    left = {"potatoq_jobs"} if database_url.startswith("mysql") else set()
    assert our_tables(database_url) == {"potatoq_history", *left}


@pytest.mark.parametrize("stop_at", ["CREATE INDEX potatoq_jobs_ready", "potatoq_pauses (", "INSERT INTO"])
def test_an_interrupted_migration_resumes_on_mysql(mysql_family_url, stop_at):
    database = Database(mysql_family_url)

    @event.listens_for(database.engine, "before_cursor_execute")
    def interrupt(connection, cursor, statement, *_):
        if stop_at in statement:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        migrate(database)
    assert "potatoq_jobs" in our_tables(mysql_family_url)
    with pytest.raises(SchemaError, match="migrate"):
        database.transaction(lambda connection: None)
    database.close()
    run_migrate(mysql_family_url)
    assert sql(mysql_family_url, "SELECT step FROM potatoq_version") == [(1,)]
    assert_equals_the_definitions(mysql_family_url)


def test_a_named_schema_is_a_database_on_mysql(mysql_family_url):
    schema = f"{make_url(mysql_family_url).database} 100% `odd`"
    app = Potatoq("shop", database=mysql_family_url, schema=schema)
    app.migrate()
    result = app.task(name="double")(lambda number: 2 * number).delay(2)
    with working(app):
        assert result.get(timeout=30) == 4
    app.close()
    assert our_tables(mysql_family_url, schema) == set(tables.metadata.tables)
    assert our_tables(mysql_family_url) == set()


def test_the_search_path_does_not_move_the_tables(postgres_url):
    sql(postgres_url, "CREATE SCHEMA tenant")
    run_migrate(f"{postgres_url}?options=-csearch_path%3Dtenant")
    assert our_tables(postgres_url, "tenant") == set()
    assert our_tables(postgres_url, "public") == set(tables.metadata.tables)


def test_a_named_schema_is_created(postgres_url):
    run_migrate(postgres_url, "Jobs")
    assert our_tables(postgres_url, "Jobs") == set(tables.metadata.tables)
    assert our_tables(postgres_url, "public") == set()


def test_owning_the_schema_is_privilege_enough(postgres_url):
    url = make_url(postgres_url)
    sql(postgres_url, f"CREATE ROLE {url.database} LOGIN")
    sql(postgres_url, f"CREATE SCHEMA jobs AUTHORIZATION {url.database}")
    run_migrate(url.set(username=url.database), "jobs")
    assert our_tables(postgres_url, "jobs") == set(tables.metadata.tables)


def test_migrate_works_through_pgbouncer(pgbouncer, postgres_url):
    run_migrate(pgbouncer.url_for(postgres_url))
    assert our_tables(postgres_url) == set(tables.metadata.tables)


def test_arguments_are_compressed_with_lz4_where_the_server_can(postgres_url):
    run_migrate(postgres_url)
    methods = "SELECT unnest(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
    able = ("lz4",) in sql(postgres_url, methods)
    # Through JSON, because PostgreSQL 13 has no such column.
    compressed = "FROM pg_attribute AS a WHERE to_jsonb(a) ->> 'attcompression' = 'l'"
    lz4 = sql(postgres_url, f"SELECT CAST(attrelid AS regclass) {compressed}")
    assert sorted(name for (name,) in lz4) == (["potatoq_history", "potatoq_jobs"] if able else [])
    with engine_for(postgres_url).connect() as connection:
        connection.execute(AlterTableIfAble(tables.jobs, "ALTER payload SET NO SUCH THING"))
        assert connection.exec_driver_sql("SELECT count(*) FROM potatoq_jobs").scalar() == 0


def test_vacuum_suits_a_queue(postgres_url):
    run_migrate(postgres_url)
    options = dict(sql(postgres_url, "SELECT relname, reloptions FROM pg_class"))
    for table in tables.metadata.tables:
        assert set(options[table]) >= {
            "autovacuum_vacuum_scale_factor=0",
            "autovacuum_vacuum_cost_delay=0",
            "vacuum_index_cleanup=on",
            "vacuum_truncate=false",
        }
    assert "autovacuum_vacuum_threshold=1000" in options["potatoq_jobs"]


@pytest.mark.parametrize(
    ("code", "unloaded"),
    [
        ("import sqlalchemy, potatoq_sa.migrations as m; m.include(sqlalchemy.MetaData())", "alembic"),
        ("import potatoq_sa.cli", "sqlalchemy"),
        ("import alembic, sys; sys.modules['potatoq_sa.migrations.plugin']", "potatoq_sa.migrations.steps"),
    ],
)
def test_imports_stay_light(code, unloaded):
    check = f"{code}; import sys; assert {unloaded!r} not in sys.modules"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", check], check=True)
