"""An NVRTC that is older or newer than the card, and cards that are unlike the usual ones."""

from dataclasses import replace

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.chips import KB, named_chip
from ckcupy.runtime.compilers import Nvrtc
from tests.support import check_matmul, sample, toolchain_or_skip

KERNEL = 'extern "C" __global__ void nothing() {}'


@pytest.fixture
def nvrtc():
    toolchain_or_skip("sm_80")
    return pytest.importorskip("cupy_backends.cuda.libs.nvrtc")


def test_a_card_that_is_newer_than_nvrtc_gets_ptx(nvrtc, monkeypatch):
    monkeypatch.setattr(nvrtc, "getSupportedArchs", lambda: (75, 80))
    assert b".target sm_80" in Nvrtc(named_chip("sm_120")).compile(KERNEL)
    assert Nvrtc(named_chip("sm_80")).compile(KERNEL).startswith(b"\x7fELF")
    with pytest.raises(ck.SetupError, match="no longer compiles for sm_61; use CUDA 12"):
        Nvrtc(named_chip("sm_61"))


def test_the_driver_compiles_that_ptx(gpu, nvrtc, monkeypatch):
    monkeypatch.setattr(nvrtc, "getSupportedArchs", lambda: (75, 80) if gpu.chip.sm > 80 else (75,))
    monkeypatch.setitem(vars(gpu), "compiler", Nvrtc(gpu.chip))
    formula = ck.epilogue(lambda acc: acc + 0.8125)
    portable = next(op for op in ck.DeviceGemm.instances() if op.method in ("mma", "fma"))
    check_matmul(sample((40, 56)), sample((56, 64)), formula, instance=portable)


def test_a_failure_of_cuda_12_0_asks_for_a_newer_one(nvrtc, monkeypatch):
    with pytest.raises(ck.CompileError, match="nonsense"):
        Nvrtc(named_chip("sm_80")).compile("nonsense")
    monkeypatch.setattr(nvrtc, "getVersion", lambda: (12, 0))
    with pytest.raises(ck.SetupError, match=r"use CUDA 12\.1 or newer"):
        Nvrtc(named_chip("sm_80")).compile("nonsense")


def test_a_second_compilation_has_a_log_too(nvrtc):
    """Where there is a driver, NVRTC would answer it from its own cache."""
    assert all("registers" in Nvrtc(named_chip("sm_80")).compile_with_listings(KERNEL)[2] for _ in range(2))


def test_blackwell_has_its_shared_memory_with_no_card():
    assert [named_chip(name).shared_bytes for name in ("sm_100", "sm_120")] == [227 * KB, 99 * KB]


def test_a_hopper_of_two_units_has_a_worker_for_a_cluster_of_four(emulator):
    a, chip = np.empty((1024, 1024), "f2"), replace(named_chip("sm_90"), compute_units=2)
    problem = ck.DeviceGemm.make_argument(a, a, a.copy()).problem
    assert ck.DeviceGemm(method="cooperative", cluster=4).estimate(problem, chip) > 0
