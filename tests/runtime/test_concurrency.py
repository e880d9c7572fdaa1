"""Streams, graphs, threads and devices."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ckcupy as ck
from tests.support import assert_equal

SPIN = 'extern "C" __global__ void spin() { for (long long end = clock64() + 400000000; clock64() < end;); }'


def full(value, n=128):
    return ck.asarray(np.full((n, n), value, "f2"))


def test_calls_queue_on_the_current_stream_and_do_not_wait(gpu):
    cupy, a, b, twos = gpu.xp, full(0), full(1), full(2)
    ck.matmul(a, b)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        a.data.copy_from_async(twos.data, a.nbytes)
        result = ck.matmul(a, b)
        assert not stream.done
        assert_equal(result, 256)


def test_run_uses_its_configs_stream(gpu):
    a, e = full(1), full(0)
    op, argument, stream = ck.DeviceGemm(), ck.DeviceGemm.make_argument(a, a, e), gpu.xp.cuda.Stream(non_blocking=True)
    op.plan(argument.problem, gpu)
    with stream:
        gpu.xp.RawKernel(SPIN, "spin")((1,), (1,), ())
    op.run(argument, ck.StreamConfig(stream))
    assert_equal(e, 0)
    stream.synchronize()
    assert_equal(e, 128)


@pytest.mark.parametrize("instance", [None, ck.DeviceGemm(k_batch=2), ck.DeviceGemmStreamK(strategy="atomic")], ids=str)
@pytest.mark.parametrize("in_place", [False, True])
def test_graphs_replay_on_new_data_and_harm_nothing(gpu, in_place, instance):
    with gpu.xp.cuda.Stream(non_blocking=True) as stream:
        a, b = full(1), full(1)
        e = a if in_place else full(0)
        ck.matmul(a, b, e, instance=instance)
        stream.begin_capture()
        ck.matmul(a, b, e, instance=instance)
        graph = stream.end_capture()
        for value in (2, 3):
            a.set(np.full(a.shape, value, "f2"))
            others = [full(7) for _ in range(8)]
            graph.launch()
            assert_equal(e, 128 * value)
            assert_equal([ck.asnumpy(other) for other in others], 7)
    used = gpu.xp.get_default_memory_pool().used_bytes()
    ck.release_graph_memory()
    assert not in_place or gpu.xp.get_default_memory_pool().used_bytes() < used


def test_a_graph_with_workspace_from_an_asynchronous_pool_launches_again(gpu):
    a, e, instance = full(1), full(0), ck.DeviceGemm(k_batch=2)
    ck.matmul(a, a, e, instance=instance)
    gpu.xp.cuda.Device().synchronize()
    with (
        gpu.xp.cuda.Stream(non_blocking=True) as stream,
        gpu.xp.cuda.using_allocator(gpu.xp.cuda.MemoryAsyncPool().malloc),
    ):
        stream.begin_capture()
        ck.matmul(a, a, e, instance=instance)
        graph = stream.end_capture()
        for value in (2, 3):
            a.set(np.full(a.shape, value, "f2"))
            graph.launch()
            assert_equal(e, 128 * value**2)


def test_eight_new_threads_make_their_first_call_at_once(either):
    inputs, gate = [(full(value, 72), full(1, 72)) for value in range(8)], threading.Barrier(8)

    def work(a, b):
        gate.wait()
        return [ck.matmul(a, b, epilogue=lambda x: x + 0.5) for _ in range(10)]

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(contextvars.copy_context().run, work, *pair) for pair in inputs]
    for value, future in enumerate(futures):
        assert_equal([ck.asnumpy(result) for result in future.result()], 72 * value + 0.5)


def test_a_warm_call_as_a_threads_first_action(gpu):
    a, e = full(1), full(0)
    ck.matmul(a, a, full(0))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ck.matmul, a, a, e).result()
    assert_equal(e, 128)


def test_arrays_on_a_second_device(gpu):
    if gpu.xp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("one GPU")
    with gpu.xp.cuda.Device(1):
        a = full(1)
    result = ck.matmul(a, a)
    assert result.device.id == 1
    assert_equal(result, 128)
    with pytest.raises(ValueError, match="b is on another device"):
        ck.matmul(a, full(1))
