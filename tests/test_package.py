"""What is shipped, and what importing it costs."""

import ast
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


@pytest.mark.full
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


# A module may import only from its own layer and from those before it.
LAYERS = [
    "runtime",
    "reference",
    "formula",
    "epilogues",
    "ops",
    "functions",
    "ndimage",
    "fusion",
    "tuning",
    "dask",
    "cli",
]
# An operation builds on no other, except for these.
BUILDS_ON = {
    "gemm": {"copy", "reduce"},
    "conv": {"copy", "reduce", "gemm", "filter"},
    "attention": {"copy", "reduce", "gemm"},
    "group_norm": {"copy", "reduce", "norm"},
    "scan": {"copy", "reduce"},
    "topk": {"reduce"},
    "segment": {"scan"},
    "gemm_reduce": {"reduce", "gemm", "topk"},
    "distance": {"copy", "reduce", "gemm", "topk", "gemm_reduce"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_down():
    operations, faults = {x.parent.name for x in ROOT.glob("ckcupy/ops/*/__init__.py")}, []
    for path in [*ROOT.glob("ckcupy/*/**/*.py"), ROOT / "ckcupy/dask.py"]:
        layer, operation, *_ = *path.relative_to(ROOT / "ckcupy").with_suffix("").parts, None
        for top, other, inner, *_ in ([*parts, None, None] for parts in imports_of(path)):
            is_upward = top == "ckcupy" and other in LAYERS and LAYERS.index(other) > LAYERS.index(layer)
            is_through_the_top = (top, other) == ("ckcupy", None) and layer not in ("dask", "cli")
            is_sideways = layer == other == "ops" and inner in operations - {operation, *BUILDS_ON.get(operation, ())}
            is_shared_with_kernels = layer == "reference" and top == "ckcupy" and other != layer and inner != "dtypes"
            is_cupy_elsewhere = top in ("cupy", "cupyx", "cuda") and layer != "runtime"
            if is_upward or is_through_the_top or is_sideways or is_shared_with_kernels or is_cupy_elsewhere:
                faults.append((path.name, top, other, inner))
    assert faults == []
