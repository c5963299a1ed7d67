"""The example shop, run as its README says."""

import os
import re
import subprocess
import sys

from tests.project import ROOT

SHOP = ROOT / "examples/flask_shop"


def run(*arguments, database):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=SHOP,
        env=os.environ | {"DATABASE_URL": database, "TEST_DATABASE_URL": database},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def test_in_the_demo_exactly_the_good_order_gets_its_receipt(database_url):
    code, output = run("demo.py", "--check", database=database_url)

    assert code == 0, output
    assert re.search(r"Declined card: HTTP 402 +orders \+0, jobs \+0, receipts \+0", output)
    assert re.search(r"Good card: HTTP 200 +orders \+1, jobs \+1, receipts \+1", output)
    code, output = run("-m", "alembic", "check", database=database_url)
    assert code == 0, output


def test_the_demo_fails_if_a_job_escapes_the_rollback(sqlite_url, monkeypatch):
    monkeypatch.setenv("POTATOQ_TASK_ENQUEUE_ON_COMMIT", "false")

    code, output = run("demo.py", "--check", database=sqlite_url)

    assert code == 1
    assert re.search(r"Declined card: HTTP 402 +orders \+0, jobs \+1", output)
    assert "FAILED" in output


def test_the_shops_own_tests_pass(database_url):
    code, output = run("-m", "pytest", "-q", "-p", "no:cacheprovider", database=database_url)

    assert code == 0, output
