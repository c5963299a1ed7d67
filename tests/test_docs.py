"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from potatoq_sa import Potatoq
from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What a page takes for granted: an app with a bound session, an orders table, and a running worker.
PRELUDE = """
from potatoq_sa import Potatoq, bind_session
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker
from tests.project import working

Session = bind_session(sessionmaker(create_engine("sqlite:///shop.db")))
app = Potatoq("shop")
app.migrate()
with Session.begin() as session:
    session.execute(text("CREATE TABLE orders (id INTEGER PRIMARY KEY)"))

def run(source):
    # A worker knows the tasks that exist when it starts, so each statement gets its own.
    import ast
    for statement in ast.parse(source).body:
        code = compile(ast.Module([statement], []), "the example", "exec")
        if ".get(" in ast.unparse(statement) and not hasattr(statement, "decorator_list"):
            with working(app):
                exec(code, globals())
        else:
            exec(code, globals())
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_example_sends_its_receipt(tmp_path):
    readme = ROOT / "README.md"
    (tmp_path / "shop.py").write_text(blocks(readme, "python")[0])
    outputs = [run(shlex.split(line), tmp_path) for line in blocks(readme, "console")[1].splitlines()]
    assert outputs[-1] == "Receipt sent for order 1\n"


@pytest.mark.parametrize("name", ["tasks", "workers", "limits", "settings", "celery"])
def test_a_pages_examples_run(name, tmp_path):
    source = "\n".join(blocks(ROOT / "docs" / f"{name}.md", "python"))
    assert source
    (tmp_path / "shop.py").write_text(f"{PRELUDE}\nrun({source!r})\n")
    run([sys.executable, "shop.py"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_setting_is_documented():
    manual = (ROOT / "docs/settings.md").read_text() + (ROOT / "docs/tasks.md").read_text()
    names = Potatoq("shop").conf._values
    assert [name for name in names if f"`{name}`" not in manual and f"`{name[5:]}`" not in manual] == []
