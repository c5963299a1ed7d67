"""`bind_session` is the only line that Flask, Flask-SQLAlchemy, FastAPI and SQLModel need."""

import asyncio
import subprocess
import sys
from types import ModuleType
from typing import Annotated

import flask
import httpx
import pytest
import sqlmodel
from fastapi import Depends, FastAPI, HTTPException
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import scoped_session, sessionmaker

from potatoq_sa import bind_session
from potatoq_sa.enqueue import bound_engine, bound_flask_app
from potatoq_sa.enqueue.fastapi_threads import carry_sessions_out_of_threads
from potatoq_sa.model.exceptions import ConfigurationError
from tests.bindings import Order, on, strict, with_driver

pytest_plugins = ["tests.bindings"]
pytestmark = strict


def flask_shop(queue, session):
    web = flask.Flask(__name__)

    @web.post("/<ending>")
    def checkout(ending):
        if ending != "browse":
            session.add(Order())
        queue.task.delay(ending)
        if ending in ("commit", "rollback"):
            getattr(session, ending)()
        return ""

    return web


def visit(web, *endings):
    for ending in endings:
        assert web.test_client().post(f"/{ending}").status_code == 200


@on("psycopg", "pysqlite")
def test_flask_with_a_scoped_session(queue):
    session = bind_session(scoped_session(sessionmaker(queue.observer)))
    web = flask_shop(queue, session)
    web.teardown_appcontext(lambda error: session.remove())
    visit(web, "rollback", "commit", "browse")
    assert (queue.jobs(), queue.orders()) == (["commit", "browse"], [1])


@on("psycopg")
def test_a_session_leaked_by_one_request_does_not_hold_the_next_ones_jobs(queue):
    with bind_session(sessionmaker(queue.observer))() as leaked:
        visit(flask_shop(queue, leaked), "leak", "browse")
        assert queue.jobs() == ["browse"]
        queue.task.delay("outside any request")
        leaked.rollback()
    assert queue.jobs() == ["browse"]


@on("psycopg2", "pysqlite")
def test_flask_sqlalchemy(queue, driver):
    db = SQLAlchemy()
    bind_session(db.session)
    assert bound_engine() is bound_flask_app() is None
    web = flask_shop(queue, db.session)
    web.config["SQLALCHEMY_DATABASE_URI"] = with_driver(queue.url, driver)
    db.init_app(web)
    visit(web, "rollback", "commit", "browse")
    with pytest.warns(RuntimeWarning, match="without commit"):
        visit(web, "forget")
    assert (queue.jobs(), queue.orders()) == (["commit", "browse"], [1])

    engine = bound_engine()
    assert bound_flask_app() is web
    with web.app_context():
        assert engine is db.engine

    with web.app_context(), engine.connect() as outer, outer.begin() as transaction:
        db.engines[None] = outer  # the usual test fixture
        visit(web, "commit", "browse")
        transaction.rollback()
    assert (queue.jobs(), queue.orders()) == (["commit", "browse"], [1])
    engine.dispose()


async def check_out_concurrently(web, queue, paths):
    """Each path must commit one order and its job, and drop a declined one."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(web), base_url="http://shop") as client:
        for path in paths:
            replies = await asyncio.gather(*(client.post(f"{path}?card={card}") for card in ("bad", "good")))
            assert [reply.status_code for reply in replies] == [402, 200]
    assert (queue.jobs(), len(queue.orders())) == (["good"] * len(paths), len(paths))


def charge(queue, card):
    queue.task.delay(card)
    if card == "bad":
        raise HTTPException(402)


@on("psycopg", "pysqlite")
async def test_fastapi_with_a_session(shop, queue):
    web = FastAPI()

    # The endpoints never touch the session: only the dependency can have told us about it.
    def def_generator():
        with shop.factory.begin() as session:
            session.add(Order())
            yield session

    async def async_generator():
        with shop.factory.begin() as session:
            session.add(Order())
            yield session

    async def closer():
        sessions = []
        try:
            yield sessions
            sessions[0].commit()
        finally:
            sessions[0].rollback()

    def def_function(sessions: Annotated[list, Depends(closer)]):
        sessions.append(shop.factory())
        sessions[0].add(Order())

    def def_endpoint(card: str):
        charge(queue, card)

    async def async_endpoint(card: str):
        charge(queue, card)

    paths = []
    for dependency in (def_generator, async_generator, def_function):
        for endpoint in (def_endpoint, async_endpoint):
            paths.append(f"/{dependency.__name__}/{endpoint.__name__}")
            web.post(paths[-1], dependencies=[Depends(dependency)])(endpoint)
    await check_out_concurrently(web, queue, paths)


@on("asyncpg", "aiosqlite")
async def test_fastapi_with_an_async_session(shop, queue):
    web = FastAPI()

    async def transaction():
        async with shop.factory.begin() as session:
            session.add(Order())
            await session.flush()
            yield session

    @web.post("/def", dependencies=[Depends(transaction)])
    def def_endpoint(card: str):
        charge(queue, card)

    @web.post("/async", dependencies=[Depends(transaction)])
    async def async_endpoint(card: str):
        charge(queue, card)

    await check_out_concurrently(web, queue, ["/def", "/async"])


@on("pysqlite")
async def test_fastapis_loop_never_waits_for_the_sqlite_lock_of_another_request(shop, queue):
    web = FastAPI()
    locked, browsed = asyncio.Event(), asyncio.Event()

    def transaction():
        with shop.factory.begin() as session:
            session.add(Order())
            session.flush()
            yield

    @web.post("/checkout", dependencies=[Depends(transaction)])
    async def checkout():
        locked.set()
        await browsed.wait()

    @web.post("/browse")
    async def browse():
        await locked.wait()
        try:
            queue.task.delay("browse")
        finally:
            browsed.set()

    async with httpx.AsyncClient(transport=httpx.ASGITransport(web), base_url="http://shop") as client:
        await asyncio.gather(client.post("/checkout"), client.post("/browse"))
    assert (queue.jobs(), queue.orders()) == (["browse"], [1])


class Purchase(sqlmodel.SQLModel, table=True):
    __tablename__ = "orders"
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    item: str = "potato"


@on("psycopg", "pysqlite")
async def test_sqlmodel(queue):
    bind_session(sqlmodel.Session)
    web = FastAPI()

    def get_session():
        with sqlmodel.Session(queue.observer) as session:
            yield session

    @web.post("/")
    def checkout(card: str, session: Annotated[sqlmodel.Session, Depends(get_session)]):
        session.exec(sqlmodel.select(Purchase)).all()
        session.add(Purchase())
        charge(queue, card)
        session.commit()

    with pytest.warns(RuntimeWarning, match="without commit"):
        await check_out_concurrently(web, queue, ["/"])


FRAMEWORKS_IMPORTED_LAST = """
import sys
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker
from potatoq_sa import Potatoq, bind_session

Session = bind_session(sessionmaker(create_engine(sys.argv[1])))
receipt = Potatoq("shop").task(name="shop.receipt")(lambda label: None)

import flask
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

def declined():
    with Session.begin() as session:
        yield
        session.rollback()

api = FastAPI()
api.get("/", dependencies=[Depends(declined)])(lambda: receipt.delay("fastapi").id)
TestClient(api).get("/").raise_for_status()

web = flask.Flask("web")
web.get("/")(lambda: receipt.delay("flask").id)
with Session.begin() as leaked:
    web.test_client().get("/")
    leaked.rollback()
"""


@on("pysqlite")
def test_the_frameworks_may_be_imported_after_binding(queue):
    subprocess.run([sys.executable, "-c", FRAMEWORKS_IMPORTED_LAST, queue.url], check=True)
    assert queue.jobs() == ["flask"]


def test_a_fastapi_that_has_moved_its_thread_calls_is_refused():
    with pytest.raises(ConfigurationError, match="has no 'run_in_threadpool'"):
        carry_sessions_out_of_threads(ModuleType("fastapi.dependencies.utils"))
