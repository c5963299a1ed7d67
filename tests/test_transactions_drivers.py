"""What the application's driver allows, beyond SQLAlchemy's usual ways."""

from datetime import UTC, datetime

import psycopg.sql
import psycopg2.sql
import pytest
from sqlalchemy import select, text

from potatoq_sa import Potatoq
from potatoq_sa.store.tables import jobs
from tests.bindings import Queue, labels, on, on_postgres, place_order, strict

pytest_plugins = ["tests.bindings"]
pytestmark = strict

ODD = ["NULL", "\\N", "\\.", "a\\", "'\"{,}", "%s %(x)s :x $1", "é 🥔"]


@on("psycopg", "psycopg2", "psycopg_async")
@pytest.mark.parametrize("form", ["composed", "bytes"])
async def test_a_statement_that_is_not_a_string_is_judged_like_one(shop, queue, driver, form):
    compose = psycopg2.sql.SQL if driver == "psycopg2" else psycopg.sql.SQL
    spell = compose if form == "composed" else str.encode
    async with shop.session() as session:
        connection = await session.connection()
        await connection.exec_driver_sql(spell("SELECT 1"))
        queue.task.delay("read")
        with pytest.warns(RuntimeWarning, match="first write"):
            await connection.exec_driver_sql(spell("DELETE FROM orders"))
        queue.task.delay("wrote")
        await session.rollback()
    assert queue.jobs() == ["read"]


@on_postgres
@pytest.mark.parametrize("schema", ["public", "a%b :c {d} 'e\"\\"])
async def test_odd_text_is_stored_as_it_was_given(open_shop, postgres_url, schema):
    queue, shop = Queue(postgres_url, schema=schema), open_shop(postgres_url)
    eta = datetime(2100, 1, 2, 3, 4, 5, 6, UTC)
    queue.app.migrate()
    async with shop.begin() as session:
        await session.execute(text("SET LOCAL DateStyle = 'German, DMY'"))
        for odd in ODD:
            queue.task.apply_async((f"{odd}\t\r\n\0",), task_id=odd, eta=eta)
    query = select(*jobs.c["id", "payload", "run_at"]).order_by(jobs.c.seq)
    rows = queue.app.database.autocommit(lambda connection: connection.execute(query).all())
    queue.close()
    assert [(row.id, row.run_at) for row in rows] == [(odd, eta) for odd in ODD]
    assert labels(row.payload for row in rows) == [f"{odd}\t\r\n\0" for odd in ODD]


@on("pysqlite")
@pytest.mark.parametrize("autocommit", [False, True])
async def test_a_queue_on_an_engine_with_sqlite3s_own_autocommit_setting(open_shop, queue, autocommit):
    shop = open_shop(connect_args={"autocommit": autocommit})
    app = Potatoq("shop", database=shop.engine)
    task = app.task(lambda label: None, name="task")
    task.delay_many([("a",), ("b",)])
    assert queue.jobs() == ["a", "b"]
    async with shop.begin() as session:
        await place_order(session)
        task.delay("c")
    app.close()
    assert queue.jobs() == ["a", "b", "c"]
