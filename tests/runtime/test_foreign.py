"""Other libraries' arrays, through DLPack."""

import os

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.functions import dispatch
from tests.support import ar, assert_equal, place

SLEEP = 400_000_000  # cycles


class Foreign:
    """It offers DLPack and nothing else."""

    def __init__(self, array):
        self._array, self.shape, self.ndim = array, array.shape, array.ndim

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def test_as_an_input_an_operand_and_out(either):
    a, bias, e = place(ar(8, 8, dtype="f4")), place(ar(8, dtype="f4")), place(ar(8, 8, dtype="f4"))
    out = Foreign(e.T)
    assert ck.matmul(Foreign(a), a.T, out, epilogue=ck.epilogues.bias(Foreign(bias))) is out
    assert_equal(e.T, ar(8, 8, dtype="f8") @ ar(8, 8, dtype="f8").T + ar(8))
    assert either.address(ck.asarray(Foreign(a))) == either.address(a)


def test_one_that_requires_gradients_is_refused(either):
    x = Foreign(place(ar(8)))
    x.requires_grad = True
    with pytest.raises(TypeError, match=r"requires gradients.*detach"):
        ck.sum(x)


@pytest.mark.parametrize("kind", [3, 11], ids=["CUDA", "ROCm"])
def test_pinned_memory_is_the_hosts(either, kind):
    x = Foreign(ar(8))
    x.__dlpack_device__ = lambda: (kind, 0)
    assert_equal(ck.asarray(x), ar(8))


@pytest.mark.skipif(np.__version__ < "2.1", reason="NumPy exports read-only arrays from 2.1")
def test_a_read_only_array_is_an_input_and_no_more(emulator):
    x = np.broadcast_to(ar(4, dtype="f4"), (4,))
    assert ck.sum(Foreign(x)) == 6
    with pytest.raises(ValueError, match="dst is read-only"):
        ck.copyto(Foreign(x), 1)


def test_an_array_of_jax_is_never_written(either):
    jax_array = type("ArrayImpl", (Foreign,), {"__module__": "jaxlib._jax"})
    x, out = place(ar(2, 2, dtype="f4")), place(np.zeros((2, 2), "f4"))
    for write in (lambda y: ck.matmul(x, x, y), lambda y: ck.copyto(y, x), lambda y: ck.softmax(x, out=y)):
        with pytest.raises(TypeError, match="an array of JAX, which must never be written"):
            write(jax_array(out))
    assert_equal(out, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_pytorch(torch, gpu, dtype):
    a = torch.randint(-2, 3, (64, 48), device="cuda").to(getattr(torch, dtype))
    out = torch.empty((64, 64), dtype=a.dtype, device="cuda")
    assert ck.matmul(a, a.T, out, epilogue=ck.epilogues.bias(a[:, 0])) is out
    assert torch.equal(out.double(), a.double() @ a.double().T + a[:, 0])
    assert gpu.address(ck.asarray(a)) == a.data_ptr()
    with pytest.raises(TypeError, match="requires gradients"):
        ck.sum(a.clone().requires_grad_())
    with pytest.raises(TypeError, match="not a CuPy array"):
        ck.sum(a.cpu())
    assert_equal(ck.asarray(a.cpu().pin_memory()), a.float().cpu().numpy())


def test_a_warm_call_on_pytorchs_tensors_takes_the_fast_path(torch, monkeypatch):
    def call(a):
        return torch.from_dlpack(ck.matmul(a, a.T, epilogue=ck.epilogues.bias(a[:, 0])))

    first, second = torch.randint(-2, 3, (2, 64, 48), device="cuda").float()
    call(first)
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "_execute", None)
        assert torch.equal(call(second), second @ second.T + second[:, 0])
    with pytest.raises(TypeError, match="requires gradients"):
        call(second.clone().requires_grad_())


@pytest.mark.parametrize("is_warm", [False, True], ids=["through DLPack", "on the fast path"])
def test_pytorchs_stream_and_ours_are_in_order(torch, gpu, is_warm):
    x, out = torch.zeros(2, 1000, device="cuda")
    ck.copyto(out, x), torch.cuda._sleep(1), x.fill_(0), out.clone()
    ck.copyto(x, out, epilogue=(plus_one := lambda value: value + 1))
    if not is_warm:
        dispatch.forget_fast_paths()
    ours, theirs = gpu.xp.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    torch.cuda.synchronize()
    with ours, torch.cuda.stream(theirs):
        torch.cuda._sleep(SLEEP)
        x.fill_(1)
        with torch.cuda.stream(torch.cuda.ExternalStream(ours.ptr)):
            torch.cuda._sleep(SLEEP // 2)
        ck.copyto(out, x)
        assert not ours.done
        with torch.cuda.stream(torch.cuda.ExternalStream(ours.ptr)):
            torch.cuda._sleep(SLEEP)
        ck.copyto(x, out, epilogue=plus_one)
        assert x.tolist() == [2] * 1000


def test_jax(gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    a = jnp.asarray(host := ar(8, 8) % 5, jnp.bfloat16)
    assert_equal(ck.matmul(a, a, epilogue=ck.epilogues.bias(a[0])), host.astype(np.float64) @ host + host[0])
    assert gpu.address(ck.asarray(a)) == a.unsafe_buffer_pointer()
    with pytest.raises(TypeError, match="out is an array of JAX"):
        ck.matmul(a, a, jnp.zeros_like(a))
