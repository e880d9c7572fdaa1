"""What is shipped, and what importing it costs."""

import inspect
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

import ckcupy as ck
from tests.support import ROOT, finish, start_python


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    junk = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=junk)


def test_the_sdist_and_its_wheel_have_every_file(source, tmp_path):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    files = [x for top in ("ckcupy", "kernels") for x in (ROOT / top).rglob("*.*") if x.suffix != ".pyc"]
    names = {x.relative_to(ROOT).as_posix() for x in files}
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist, zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.partition("/")[2] for name in sdist.getnames()} >= names >= {"ckcupy/py.typed"}
        assert {
            name.replace("ckcupy/kernels", "kernels") for name in wheel.namelist() if "dist-info" not in name
        } == names


def test_an_install_from_git_runs_the_demo_elsewhere(source, tmp_path):
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all"):
        call("git", *command.split(), cwd=source)
    site, install = tmp_path / "site", "-m pip install --no-index --no-deps --no-build-isolation --target"
    call(sys.executable, *install.split(), site, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    settings = {"PYTHONPATH": str(site), "CKCUPY_CACHE_DIR": str(tmp_path / "cache"), "CKCUPY_EMULATE": "gfx90a"}
    assert "verified" in call(site / "bin/ckcupy", "demo", cwd=tmp_path, env={**os.environ, **settings})


def loaded_by(statement):
    return set(finish(start_python("-c", f"import sys; {statement}; print(*sys.modules)"))[0].split())


def test_import_loads_nothing_heavy(emulator):
    assert not {"cupy", "cuda", "dask", "matplotlib", "torch", "tqdm"} & loaded_by("from ckcupy import *")


def test_an_operation_is_loaded_only_if_it_is_used(emulator):
    loaded = loaded_by("import ckcupy; ckcupy.sum")
    assert {"ckcupy.ops.reduce", "ckcupy.ops.gemm", "ckcupy.tuning"} & loaded == {"ckcupy.ops.reduce"}


def test_every_public_name_has_a_docstring():
    public = {name: getattr(module, name) for module in (ck, ck.epilogues, ck.activations) for name in module.__all__}
    for kind in filter(inspect.isclass, list(public.values())):
        for method in {"make_argument", "instances", "is_supported_argument", "run", "source"} & set(dir(kind)):
            assert inspect.getdoc(getattr(kind, method)), (kind, method)
    assert [name for name, value in public.items() if not value.__doc__] == []
