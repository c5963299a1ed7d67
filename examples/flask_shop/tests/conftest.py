"""The tests get a database of their own: a temporary SQLite file, or the empty one in TEST_DATABASE_URL."""

import os
import tempfile
from base64 import b64encode
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config

_folder = tempfile.TemporaryDirectory()
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL") or f"sqlite:///{_folder.name}/shop.db"

from shop import app  # noqa: E402
from shop.models import DailyReport, Order, Product, ProductImport, Receipt, db  # noqa: E402


@pytest.fixture(scope="session")
def migrated():
    app.config.update(TESTING=True, OFFICE_PASSWORD="open sesame")
    command.upgrade(Config(Path(__file__).parent.parent / "alembic.ini"), "head")
    yield
    _folder.cleanup()


@pytest.fixture
def client(migrated, jobs):
    yield app.test_client()
    jobs.drain(propagate=False)
    with app.app_context():
        for model in (Receipt, Order, DailyReport, ProductImport):
            db.session.execute(db.delete(model))
        db.session.execute(db.delete(Product).where(Product.sku.startswith("test-")))
        db.session.commit()


@pytest.fixture
def staff(client):
    client.environ_base["HTTP_AUTHORIZATION"] = "Basic " + b64encode(b"staff:open sesame").decode()
    return client


@pytest.fixture
def rows(client):
    def rows(query):
        with app.app_context():
            return db.session.execute(query).all()

    return rows
