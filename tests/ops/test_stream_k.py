"""Stream-K and split-K: the scheduler, both strategies, and the workspace."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.ops.gemm.schedule import PARTIALS, Schedule, SplitKConfig, Tile
from ckcupy.ops.plan import PlanBuilder
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.dtypes import F32
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import Tensor
from tests.support import assert_equal, check_matmul, examples, place, sample

# Counts each step of each tile as it is worked, and notes the part that it goes to and the parts that will be added.
WALK = """struct Params { Scheduler::Params schedule; int* seen; i64 rows, columns; };
template <class S = Scheduler> void run(const Params& params) {
  grid_dependency_wait();
  if (thread_index()) return;
  const typename S::Params& schedule = params.schedule;
  S scheduler(schedule, block_index(), block_count());
  for (typename S::Work work; scheduler.next(work);) {
    Array<u32, 2> parts = {};
    const auto& order = *(const TileOrder<1>*)&params.schedule;
    if constexpr (S::SPLITS) for (u32 tile = 0; tile < schedule.stream_k.tiles; ++tile) {
      const auto at = order.locate(tile);
      if (at.batch[0] == work.batch[0] && at.tile_row == work.tile_row && at.tile_column == work.tile_column)
        parts = S::partials_of(params.schedule, tile);
    }
    for (int k = work.k_begin; k < work.k_end; ++k) {
      int* seen = params.seen + 4 * (((work.batch[0] * params.rows + work.tile_row) * params.columns
                                      + work.tile_column) * order.steps + k);
      check_global(seen, 16, 4);
      ++seen[0], seen[1] = work.partial, seen[2] = parts[0], seen[3] = parts[1];
    }
  }
}"""

configs = st.integers(1, 9).map(SplitKConfig) | st.integers(0, 70).map(lambda count: SplitKConfig(num_sk_blocks=count))


@examples(150)
@given(counts=st.tuples(*[st.integers(1, 7)] * 4), steps=st.integers(1, 40), workers=st.integers(1, 30), data=st.data())
def test_every_step_of_every_tile_is_worked_once(emulator, counts, steps, workers, data):
    batches, rows, columns, band = counts
    whole = Schedule(Tile(4, 4, 4), F32, (batches,), rows, columns, min(band, rows), steps)
    for schedule in whole.split(data.draw(configs | st.just(SplitKConfig())), workers):
        definitions = {"Scheduler": schedule.scheduler().definition}
        program = Program("walk", "tile/scheduler.h", 64, definitions, ["tile/scheduler.h"], [WALK])
        seen = np.zeros((whole.tiles, steps, 4), "i4")
        launch = Launch(
            program,
            workers,
            0,
            {"schedule": schedule.scheduler().fields, "seen": Address(0), "rows": rows, "columns": columns},
        )
        emulator.load(launch, [Tensor.packed("seen", 0, seen.dtype, seen.shape)], {PARTIALS: 0})(
            [emulator.address(seen), 0]
        )
        assert (seen[..., 0] == 1).all()
        streamed = seen[seen[:, 0, 1] >= 0]
        parts = [list(dict.fromkeys(tile[:, 1])) for tile in streamed]
        assert len(streamed) == schedule.split_tiles
        assert parts == [list(range(first, last + 1)) for first, last in streamed[:, 0, 2:]]
        used = [part for tile in parts for part in tile]
        assert len(set(used)) == len(used)
        assert all(part < schedule.partials for part in used)


TUNINGS = [
    {},
    {"k_batch": 7},
    {"num_sk_blocks": 5, "swizzle": 2, "cache_policy": "slc"},
    {"num_sk_blocks": 1000, "cache_policy": 3},
    {"strategy": "atomic", "cache_policy": 0},
    {"strategy": "atomic", "k_batch": 3},
]


@pytest.mark.sampled(7)
@pytest.mark.parametrize("tuning", TUNINGS, ids=str)
@pytest.mark.parametrize("dtype", ["f2", "i1", "f8"])
def test_any_split_with_any_epilogue(either, tuning, dtype):
    a, b = sample((2, 70, 1100), dtype), sample((2, 1100, 135), dtype, 1)
    operands = [sample(135, dtype), sample((2, 70, 135), dtype)]
    op = ck.DeviceGemmStreamK(**tuning)
    check_matmul(a, b, ck.epilogues.bias_relu_add, operands, dtype="i4" if dtype == "i1" else None, instance=op.name)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("method", "cluster"), [("pingpong", 2), ("cooperative", 2), ("cooperative", 4)])
@pytest.mark.parametrize("split", [{"num_sk_blocks": 67}, {"k_batch": 3}, {"strategy": "atomic"}], ids=str)
def test_hopper_works_parts_and_then_whole_tiles(hopper, method, cluster, split):
    m, n = (600, 632) if hopper.chip.emulated else (3000, 3080)
    a, b, c = (sample(shape, "i1") % 4 for shape in [(m, 264), (264, n), (m, n)])
    expected = a.astype("f4") @ b.astype("f4") + c + c[0]
    a, b, c = (ck.asarray(x.astype("f2")) for x in (a, b, c))
    op = ck.DeviceGemmStreamK(method=method, cluster=cluster, **split)
    assert_equal(ck.matmul(a, b, epilogue=ck.epilogues.bias_add(c[0], c), instance=op), expected)


@pytest.mark.parametrize("op", [ck.DeviceGemm(k_batch=8), ck.DeviceGemmStreamK(), None], ids=str)
def test_a_long_odd_k(either, op):
    a, b = np.ones((1, 10001), "f2"), np.ones((10001, 72 if either.chip.emulated else 5120), "f2")
    assert_equal(ck.matmul(place(a), place(b), dtype="f4", instance=op), 10001)


def test_a_timed_atomic_run_clears_its_workspace_each_time(either):
    a, e = place(np.ones((16, 2048), "f2")), place(np.zeros((16, 16), "f2"))
    op = ck.DeviceGemmStreamK(strategy="atomic", k_batch=4)
    op.run(op.make_argument(a, a.T, e), ck.StreamConfig(time_kernel=True, warmup=1, repeat=2))
    assert_equal(e, 2048)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("shape", [(64, 64, 8192), (200, 136, 2048), (1, 300, 20000)])
def test_default_choices_give_the_same_bits(either, shape):
    m, n, k = shape
    a, b = place(sample((m, k))), place(sample((k, n)))
    assert "atomic" not in ck.explain(ck.matmul, a, b, dtype="f4").instance
    calls = 2 if either.chip.emulated else 20
    assert len({ck.asnumpy(ck.matmul(a, b, dtype="f4")).tobytes() for _ in range(calls)}) == 1


@examples(30)
@given(shape=st.tuples(*[st.integers(0, 24).map(lambda power: int(1.7**power))] * 3), dtype=st.sampled_from("ed"))
def test_workspace_stays_under_64_mb(emulator, shape, dtype):
    m, n, k = shape
    a, b, e = (
        emulator.view(np.empty(1, dtype), size, (8 * size[1], 8), np.dtype(dtype)) for size in [(m, k), (k, n), (m, n)]
    )
    problem = ck.DeviceGemmStreamK.make_argument(a, b, e).problem
    sizes = []
    for chip in (KNOWN_CHIPS["sm_90"], KNOWN_CHIPS["gfx942"]):
        for op in [*ck.DeviceGemmStreamK.instances_for(chip), ck.DeviceGemm(k_batch=16)]:
            if not op.unsupported_reason(problem, chip):
                op.build(problem, plan := PlanBuilder(chip))
                sizes.append(plan.workspace_bytes.get(PARTIALS, 0))
    assert max(sizes) < 64 * 10**6


def test_four_streams_at_once(gpu):
    streams = [gpu.xp.cuda.Stream(non_blocking=True) for _ in range(4)]
    inputs, results = [place(np.full((128, 4096), value, "f2")) for value in range(4)], [[] for _ in streams]
    gpu.xp.cuda.Device().synchronize()
    for _ in range(200):
        for stream, a, own in zip(streams, inputs, results, strict=True):
            with stream:
                own.append(ck.matmul(a, a.T, dtype="f4", instance="DeviceGemmStreamK_reduction_glc"))
    gpu.xp.cuda.Device().synchronize()
    for value, own in enumerate(results):
        assert_equal([ck.asnumpy(x) for x in own], 4096 * value**2)


@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ({"strategy": "hope"}, "strategy is 'hope'"),
        ({"k_batch": 0}, "k_batch is 0; it must be 1 or more"),
        ({"k_batch": 2, "num_sk_blocks": 4}, "give one"),
        ({"cache_policy": 4}, "cache_policy is 4"),
        ({"method": "direct"}, "no tiles"),
    ],
)
def test_impossible_tunings_are_refused(tuning, message):
    with pytest.raises(ValueError, match=message):
        ck.DeviceGemmStreamK(**tuning)
