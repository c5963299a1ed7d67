import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = {"src/potatoq_sa": "potatoq_sa", "migrations": "potatoq_sa/migrations"}


def build(kind, folder):
    code = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
    (archive,) = (folder / "dist").iterdir()
    return archive


def test_a_wheel_built_from_the_sdist_holds_every_file_of_the_package(tmp_path):
    expected = set()
    for source, installed in PACKAGES.items():
        copy = shutil.copytree(
            ROOT / source, tmp_path / source, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
        expected |= {f"{installed}/{path.relative_to(copy)}" for path in copy.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)

    with tarfile.open(build("sdist", tmp_path)) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    with zipfile.ZipFile(build("wheel", unpacked)) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
