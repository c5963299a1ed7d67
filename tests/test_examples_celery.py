"""A project laid out as in Celery's tutorial, with its imports changed."""

import sys

import pytest

from potatoq_sa import AsyncResult
from potatoq_sa.api.app import load_app
from tests.project import working

CELERY = """
from potatoq_sa import Potatoq as Celery

app = Celery("ported", broker="sqlite:///{folder}/queue.db", include=["ported.tasks"])
app.conf.update(result_expires=3600, accept_content=["json"], enable_utc=True)
"""
TASKS = """
from .celery import app

@app.task(acks_late=True)
def add(x, y):
    return x + y
"""


@pytest.fixture
def ported(tmp_path, monkeypatch):
    (package := tmp_path / "ported").mkdir()
    for name, source in {"__init__": "", "celery": CELERY.format(folder=tmp_path), "tasks": TASKS}.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    app = load_app("ported")
    yield app
    app.close()
    for name in ("ported", "ported.celery", "ported.tasks"):
        del sys.modules[name]


def test_the_packages_name_finds_the_app_and_celerys_calls_work(ported):
    ported.migrate()
    add = ported.tasks["ported.tasks.add"]

    sent = (add.signature((2, 2), queue="low") | add.signature((1,), {"y": 2}, immutable=True)).delay()

    assert {job.queue for job in ported.jobs.list().jobs} == {"low", "default"}
    with working(ported):
        assert AsyncResult(sent.id).get(timeout=30) == 3
        assert sent.parent.get(timeout=30) == 4
