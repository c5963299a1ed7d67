"""The project's commands. Run one with `./dev NAME [ARGUMENTS]`."""

import os
import shutil
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|venv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True
nox.options.download_python = "never"

PROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = ",".join(PROJECT["project"]["optional-dependencies"])
SHOP = "examples/flask_shop"


@nox.session
def test(session):
    """Run ruff, mypy, import-linter and pytest. Arguments go to pytest."""
    _install(session, "test", "lint")
    _lint(session)
    _pytest(session)


@nox.session
def lint(session):
    """Run ruff, mypy and import-linter."""
    _install(session, "test", "lint")
    _lint(session)


@nox.session
@nox.parametrize("sqlalchemy", ["2.0", "2.1"])
def matrix(session, sqlalchemy):
    """Run pytest with SQLAlchemy 2.0 and with 2.1."""
    _install(session, "test", also=[f"sqlalchemy=={sqlalchemy}.*"])
    _pytest(session)


@nox.session
def demo(session):
    """Run the example shop and a worker. With --check, exit after two orders."""
    session.install("--quiet", "--editable", ".[dashboard]", "--requirement", f"{SHOP}/requirements.txt")
    # Ctrl-C reaches the demo too, which needs time to stop its worker.
    session.run("python", f"{SHOP}/demo.py", *session.posargs, interrupt_timeout=30)


@nox.session
def chaos(session):
    """Kill workers and restart servers under load, and check that no job is lost."""
    _install(session, "test")
    session.run("python", "-m", "tests.chaos", *session.posargs, interrupt_timeout=30)


@nox.session
def bench(session):
    """Run the benchmarks."""
    _install(session, "test", also=("-r", "benchmarks/requirements.txt"))
    session.run("python", "-m", "benchmarks", *session.posargs, interrupt_timeout=30)


def _install(session, *groups, also=()):
    # Tests start hundreds of processes, and without bytecode each spends seconds compiling its imports.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    if os.environ.get("CI") == "true":
        groups = (*groups, "compiled")
    requirements = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--quiet", "--editable", f".[{EXTRAS}]", *requirements, *also)


def _lint(session):
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    # import-linter reads one folder, so give it the package as it is installed.
    config = Path("pyproject.toml").resolve()
    with tempfile.TemporaryDirectory() as installed:
        for package, folder in PROJECT["tool"]["setuptools"]["package-dir"].items():
            shutil.copytree(folder, Path(installed, *package.split(".")))
        with session.chdir(installed):
            session.run("lint-imports", "--no-cache", "--no-logo", str(config))


def _pytest(session):
    session.run("pytest", "--numprocesses=4", "--dist=loadgroup", *session.posargs)
