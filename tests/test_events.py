"""Events reach every subscriber, in this service or another, and only after COMMIT."""

import asyncio
from contextlib import ExitStack
from decimal import Decimal

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from potatoq_sa import Potatoq, bind_session
from potatoq_sa.exceptions import ConfigurationError, EncodeError
from potatoq_sa.model.topics import matches
from tests.project import count, sql, working
from tests.waiting import wait_until


@pytest.fixture
def service(app, settings):
    """Makes releases of a second service, on the same database."""
    made = []

    def release(*patterns, name="mail.notify", **options):
        made.append(mail := Potatoq("mail", **settings))

        @mail.task(name=name, bind=True, subscribe=patterns, **options)
        def notify(self, **payload):
            return [self.request.headers["topic"], self.request.queue, self.request.priority, payload]

        return mail

    yield release
    for mail in made:
        mail.close()


def patterns(app):
    return sorted(pattern for (pattern,) in sql(app, "SELECT pattern FROM potatoq_subscriptions"))


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("order.paid", ["order.paid"], ["order", "order.paid.late", "Order.paid"]),
        ("order.*", ["order.paid"], ["order", "order.paid.late", "orders.paid"]),
        ("order.#", ["order", "order.paid", "order.paid.late"], ["orders"]),
        ("#.paid.*", ["paid.late", "a.paid.paid.late"], ["order.paid"]),
        ("#." * 60 + "z", ["z", "a." * 60 + "z"], ["a." * 60 + "y"]),
    ],
    ids=range(5),
)
def test_patterns_match_as_in_amqp(pattern, hits, misses):
    assert [topic for topic in hits + misses if matches(pattern, topic)] == hits


def test_each_subscriber_gets_one_job_with_its_own_retries(app):
    @app.task(subscribe=["order.*", "#"])
    def steady(order_id: int):
        return order_id

    @app.task(subscribe="order.paid", bind=True)
    def flaky(self, order_id: int):
        return self.request.retries or self.retry(countdown=0)

    results = app.publish("order.paid", order_id=7)  # before any worker has ever started
    with working(app):
        assert [result.get(30) for result in results] == [1, 7]
        assert [result.get(30) for result in asyncio.run(app.apublish("user.left", order_id=8))] == [8]


def test_an_event_follows_its_transaction(app):
    app.task(name="listen", subscribe="#")(lambda: None)
    engine = create_engine(app.database.url)
    bind_session(sessions := sessionmaker(engine))
    for end, rows in [("rollback", 0), ("commit", 1)]:
        with sessions() as session:
            session.execute(text("DELETE FROM potatoq_pauses"))
            (result,) = app.publish("order.paid")
            assert app.results.read_many([result.id]) == {}
            getattr(session, end)()
        assert count(app) == rows
    engine.dispose()


def test_another_service_misses_nothing_while_it_is_down(app, service):
    assert app.publish("order.paid") == []
    mail = service("order.*", queue="mail", priority=4)
    with working(mail):
        pass
    (result,) = app.publish("order.paid", topic=Decimal("1.50"))
    with working(mail, queues="mail"):
        assert result.get(30) == ["order.paid", "mail", 4, {"topic": Decimal("1.50")}]


def test_a_subscription_lasts_until_the_last_worker_that_declared_it_has_gone(app, service):
    old, new = service("old"), service("new")
    with working(new):
        with working(old):  # the old release may well start last
            assert patterns(app) == ["new", "old"]
        assert patterns(app) == ["new", "old"]
    old.events.prune()
    with working(new):
        assert patterns(app) == ["new"]
        old.events.prune()
    old.events.prune()
    assert patterns(app) == ["new"]


def test_a_running_worker_drops_the_old_releases_subscription_once_that_has_gone(app, service):
    old, new = service("old"), service("new")
    new.conf.worker_lost_after = 1
    with ExitStack() as deploy:
        with working(old):
            deploy.enter_context(working(new))
            assert patterns(app) == ["new", "old"]
        wait_until(lambda: patterns(app) == ["new"])


def test_a_renamed_subscriber_gets_each_event_once(app, service):
    with working(service("#")), working(service("#", name="mail.renamed", aliases="mail.notify")):
        assert len(app.publish("order.paid")) == 1


def test_eager_events_run_at_once_and_mistakes_are_refused():
    app = Potatoq("shop", task_always_eager=True)
    app.task(name="listen", subscribe="order.*")(lambda order_id: order_id)
    assert [result.get() for result in app.publish("order.paid", order_id=7)] == [7]
    with pytest.raises(EncodeError, match="listen"):
        app.publish("order.paid", id=7)
    for topic in ("order.*", "order..paid", "", None):
        with pytest.raises(ConfigurationError, match="topic"):
            app.publish(topic)
    with pytest.raises(ConfigurationError, match="whole word"):
        app.task(name="typo", subscribe="order*")(lambda: None)
