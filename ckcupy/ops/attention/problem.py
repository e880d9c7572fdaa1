"""Attention as the kernels see it: for each key head, result = softmax(score(scale * Q Kᵀ)) V."""

import math
from typing import NamedTuple

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.attention.score import Score
from ckcupy.ops.problem import Problem
from ckcupy.runtime.dtypes import F32, DType
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import Scalar, Shape, Tensor, format_sizes

MAX_HEAD_SIZE = 256  # of the fused kernels
MAX_LENGTH = 2**28  # of the queries and of the keys, so that sums of a few positions fit in 32 bits
UNLIMITED = 2 * MAX_LENGTH


class Window(NamedTuple):
    """A query sees so many keys on each side of its own key.

    Attributes:
        aligns_ends: Whether the last query's own key is the last one. If not, the first query's is the first.
    """

    before: int = UNLIMITED
    after: int = UNLIMITED
    aligns_ends: bool = True


@record
class AttentionProblem(Problem):
    """Every tensor starts with the axes of the key heads, which are the batch's and then the heads' own.

    Attributes:
        q, result: Their further axes are the query heads that share a key head, the queries, and a head's elements.
            So are those of `lse` and `lengths`, whose last axis has length 1, and those of the score's operands,
            whose last axis is the keys.
        k, v: Their further axes are the keys and a head's elements. They may describe more keys than there are.
        key_count: The true number of keys, which arrives at run time.
        positions: Each score's query and key.
        dtype: The type in which the products are multiplied.
        real: The type of the scores and of all sums.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    result: Tensor
    lse: Tensor | None
    lengths: Tensor | None
    key_count: Scalar
    positions: tuple[Tensor, Tensor]
    window: Window
    scale: float
    score: Score | None
    dtype: DType
    real: DType

    @property
    def heads(self) -> Shape:
        return self.k.shape[:-2]

    @cached_property
    def head_count(self) -> int:
        return math.prod(self.heads)

    @property
    def group(self) -> int:
        """Returns the number of query heads that share a key head."""
        return self.q.shape[-3]

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def rows(self) -> int:
        """Returns the number of queries, in all the heads of a group."""
        return self.group * self.queries

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def head_size(self) -> int:
        return self.k.shape[-1]

    @property
    def value_size(self) -> int:
        return self.v.shape[-1]

    @property
    def is_fusable(self) -> bool:
        return self.real == F32 and all(0 < size <= MAX_HEAD_SIZE for size in (self.head_size, self.value_size))

    def keys_seen(self, first: float, last: float) -> float:
        """Returns how many keys the queries from `first` to `last` see between them."""
        shift = self.keys - self.queries if self.window.aligns_ends else 0
        begin, end = first + shift - self.window.before, last + shift + self.window.after + 1
        return max(0, min(end, self.keys) - max(begin, 0))

    @property
    def reads(self) -> tuple[Tensor, ...]:
        operands = self.score.operands if self.score else ()
        return tuple(x for x in (self.q, self.k, self.v, self.lengths, *operands) if isinstance(x, Tensor))

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.result, self.lse) if self.lse else (self.result,)

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return (self.score.fused,) if self.score else ()

    @property
    def work(self) -> int:
        middle = (self.queries - 1) / 2
        return int(self.head_count * self.rows * self.keys_seen(middle, middle) * (self.head_size + self.value_size))

    @property
    def summary(self) -> str:
        sizes = self.head_count, self.group, self.queries, self.keys, self.head_size, self.value_size
        return f"{self.dtype} attention {format_sizes(sizes)} in the window {list(map(int, self.window))}"
