"""Maps the kept and the reduced axes of a reduction, a softmax or a norm to threads and blocks.

kernels/core/strided.h explains vectors and items, and kernels/reduce/thread_map.h explains tiles and splits.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckcupy.ops.strided import Axis, Grid, TensorOrScalar, axes_of, count, divisors, merged, vector_length
from ckcupy.runtime.chips import REGISTER_FILE
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Definition
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor, ceil_div, round_up

MAX_VECTOR_STATE_BYTES = 64  # for a vector of kept elements
MAX_BATCH = 16
LEAST_RUN_BYTES = 64  # that neighbouring threads should read together
SHORT_ITEMS = 4  # that a thread takes when each has too little to fill a batch

MAX_RESIDENT_THREADS = 2048  # of a compute unit


class ReduceDims(NamedTuple):
    """The kept axes and the reduced axes of a reduction, innermost first.

    `primary_input` is the largest input, and `number` is its place among each axis's strides.
    """

    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    primary_input: Tensor
    number: int
    state_bytes: int
    peel_from: float = math.inf  # the vectors that an unaligned row must have to be peeled

    @classmethod
    def of(
        cls,
        shape: Shape,
        reduced_axes: Shape,
        inputs: Sequence[TensorOrScalar],
        others: Sequence[TensorOrScalar | None],
        state_bytes: int,
    ) -> "ReduceDims":
        """Merges the axes. Each has a stride for each of the inputs, and then for each of the other tensors."""
        primary_input = max((x for x in inputs if isinstance(x, Tensor)), key=lambda x: x.span[1] - x.span[0])
        number, tensors = inputs.index(primary_input), [*inputs, *others]
        axes = axes_of(shape, tensors)
        kept = merged((x for axis, x in enumerate(axes) if axis not in reduced_axes), number, len(tensors))
        reduced = merged((axes[axis] for axis in reduced_axes), number, len(tensors))
        return cls(kept, reduced, primary_input, number, state_bytes)


@dataclass(frozen=True, eq=False)
class VectorizedDims:
    """These are `ReduceDims` whose contiguous axis has been cut into vectors."""

    unvectorized: ReduceDims
    is_rowwise: bool
    vector: Axis
    kept: list[Axis]
    reduced: list[Axis]
    is_peeled: bool

    @classmethod
    def of(cls, unvectorized: ReduceDims) -> "VectorizedDims":
        kept_stride, reduced_stride = (
            abs(x[0].strides[unvectorized.number]) or math.inf for x in (unvectorized.kept, unvectorized.reduced)
        )
        is_rowwise = reduced_stride < kept_stride
        (inner, *outer), other = (
            (unvectorized.reduced, unvectorized.kept) if is_rowwise else (unvectorized.kept, unvectorized.reduced)
        )
        widest = max(1, WIDEST_ACCESS // unvectorized.primary_input.dtype.itemsize)
        widest = widest if is_rowwise else max(1, min(widest, MAX_VECTOR_STATE_BYTES // unvectorized.state_bytes))
        length = vector_length(unvectorized.primary_input, unvectorized.number, inner, [*outer, *other], widest)
        is_peeled = (
            is_rowwise
            and not outer
            and length < widest
            and inner.strides[unvectorized.number] == 1
            and inner.length >= unvectorized.peel_from * widest
        )
        vector, items = inner.split(widest if is_peeled else length)
        items = items._replace(length=inner.length // widest) if is_peeled else items  # the rest are edge elements
        kept, reduced = (other, [items, *outer]) if is_rowwise else ([items, *outer], other)
        return cls(unvectorized, is_rowwise, vector, list(kept), list(reduced), is_peeled)

    def without_terms(self) -> "VectorizedDims":
        reduced = [axis._replace(length=0) for axis in self.reduced]
        return VectorizedDims(self.unvectorized, self.is_rowwise, self.vector, self.kept, reduced, is_peeled=False)

    @property
    def kept_vector(self) -> Axis:
        """Returns the vector of results that a thread holds. A vector along a row gives only one."""
        return self.vector._replace(length=1) if self.is_rowwise else self.vector

    @cached_property
    def kept_items(self) -> int:
        return count(self.kept)

    @cached_property
    def reduced_items(self) -> int:
        return count(self.reduced)

    @cached_property
    def vector_bytes(self) -> int:
        return self.vector.length * self.unvectorized.primary_input.dtype.itemsize

    @cached_property
    def vector_state_bytes(self) -> int:
        return self.unvectorized.state_bytes * (1 if self.is_rowwise else self.vector.length)


@record
class ThreadMap:
    dims: VectorizedDims
    threads: int
    kept_threads: int
    items: int
    batch: int
    splits: int = 1

    @cached_property
    def reduced_threads(self) -> int:
        return self.threads // self.kept_threads

    @property
    def contiguous_threads(self) -> int:
        """Returns the number of a block's threads that lie along the contiguous axis."""
        return self.reduced_threads if self.dims.is_rowwise else self.kept_threads

    @cached_property
    def tiles(self) -> int:
        return ceil_div(self.dims.kept_items, self.kept_threads * self.items)

    @cached_property
    def split_items(self) -> int:
        """Returns the number of reduced items in one split."""
        return round_up(ceil_div(self.dims.reduced_items, self.splits), self.reduced_threads * self.batch)

    @property
    def workspace_bytes(self) -> int:
        return self.splits * self.dims.kept_items * self.dims.vector_state_bytes

    @cached_property
    def occupancy(self) -> int:
        """Estimates the blocks that a compute unit runs at once. A thread has at most 64 registers."""
        in_flight = self.items * self.batch * max(self.dims.vector_bytes / 4, 2)
        registers = round_up(int(15 + in_flight + self.items * self.dims.vector_state_bytes * 0.4), 8)
        return max(1, min(REGISTER_FILE // min(registers, 64), MAX_RESIDENT_THREADS) // self.threads)

    def split(self, most: int) -> "ThreadMap":
        items = self.dims.reduced_items
        splits = ceil_div(items, round_up(ceil_div(items, most), self.reduced_threads * self.batch) or 1)
        return ThreadMap(self.dims, self.threads, self.kept_threads, self.items, self.batch, splits or 1)

    def definitions(self, grid: Grid, shared_bytes: int) -> dict[str, Definition]:
        """Returns the names that kernels/reduce/thread_map.h takes."""
        return {
            "THREADS": self.threads,
            "SHARED_BYTES": shared_bytes,
            "Index": grid.index_type,
            "KEPT_RANK": len(self.dims.kept),
            "REDUCED_RANK": len(self.dims.reduced),
            "ROWWISE": self.dims.is_rowwise,
            "VEC": self.dims.vector.length,
            "ITEMS": self.items,
        }

    def fields(self) -> Struct:
        """Returns the fields of the kernel's `ThreadMap`."""
        dims, sides = self.dims, (self.reduced_threads, self.kept_threads)
        return {
            "kept": divisors(axis.length for axis in dims.kept),
            "reduced": divisors(axis.length for axis in dims.reduced),
            "threads": divisors(sides if dims.is_rowwise else sides[::-1]),
            "blocks": divisors([self.tiles, self.splits]),
            "kept_items": dims.kept_items,
            "reduced_elements": count(dims.unvectorized.reduced) if dims.reduced_items else 0,
            "split_items": self.split_items,
        }


def arrangements(dims: VectorizedDims, threads: int, reads: int, *, is_threadwise: bool) -> Iterator[ThreadMap]:
    """Yields the ways to arrange a block's threads, with about `reads` 16-byte loads in flight in each."""
    batch = min(MAX_BATCH, reads * WIDEST_ACCESS // min(dims.vector_bytes, WIDEST_ACCESS))
    widths = [threads] if is_threadwise else _useful_widths(dims, threads)
    if dims.kept_items and not dims.is_rowwise and not is_threadwise:  # then any width will do, so none need be idle
        widths = [ceil_div(dims.kept_items, ceil_div(dims.kept_items, width)) for width in widths]
    for width in dict.fromkeys(widths):
        each = ceil_div(dims.reduced_items, threads // width)
        yield ThreadMap(dims, threads, width, 1, max(1, min(each, batch)) if width == threads else batch)
        is_small = SHORT_ITEMS * dims.vector_state_bytes <= MAX_VECTOR_STATE_BYTES and not dims.is_peeled
        if is_small and each <= batch // 2:
            yield ThreadMap(dims, threads, width, SHORT_ITEMS, max(1, min(each, batch // SHORT_ITEMS)))


def _useful_widths(dims: VectorizedDims, threads: int) -> list[int]:
    """Returns the kept threads that a block might have, unless most threads would idle or sectors be wasted."""
    widths, run = [2**power for power in range(threads.bit_length() - 1)], max(1, LEAST_RUN_BYTES // dims.vector_bytes)
    least, most = threads / 2 / max(dims.reduced_items, 1), 2 * dims.kept_items
    if dims.is_rowwise and dims.reduced[0].length > MAX_BATCH * run:
        most = min(most, threads // run)
    if not dims.is_rowwise and dims.kept[0].length > MAX_BATCH * run:
        least = max(least, run / 2)
    return [width for width in widths if min(least, most / 2, widths[-1]) <= width <= most] or widths[-1:]
