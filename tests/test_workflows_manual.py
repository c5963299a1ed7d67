"""The examples on the pages about workflows and schedules run, and their assertions hold."""

import sys

from tests.project import ROOT
from tests.test_docs import PRELUDE, blocks, run


def run_page(name, folder):
    source = "\n".join(blocks(ROOT / "docs" / f"{name}.md", "python"))
    assert "assert " in source
    (folder / "shop.py").write_text(f"{PRELUDE}\nrun({source!r})\n")
    return run([sys.executable, "shop.py"], folder)


def test_the_workflow_examples_run(tmp_path):
    run_page("workflows", tmp_path)


def test_the_schedule_examples_run(tmp_path):
    listed = [line.rsplit(" ", 2)[0] for line in run_page("schedules", tmp_path).splitlines()]
    assert {"sync tenant 7", "sync-ours"} < set(listed)
