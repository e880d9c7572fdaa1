"""Configures kernels/conv/pad.hip, which pads images and filters of few channels in the workspace."""

from collections.abc import Sequence
from typing import ClassVar

from ckcupy.ops.base import DeviceOperation
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import register
from ckcupy.ops.strided import Grid, divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, format_sizes, round_up

THREADS = 256
UNIT_BYTES_PER_CYCLE = 8


@record
class PadProblem(Problem):
    """A copy of (image, row, column, channel) to rows of whole 16-byte chunks.

    Each pixel gets `channels` channels, and each row starts with `before` pixels of zeros.
    """

    source: Tensor
    epilogue: Epilogue
    channels: int
    before: int

    @classmethod
    def of(cls, source: Tensor, dtype: DType, columns: int, channels: int, before: int = 0) -> "PadProblem":
        shape = *source.shape[:2], round_up(columns * channels, WIDEST_ACCESS // dtype.itemsize)
        destination = Tensor.packed(source.name, f"{source.name}, padded", dtype, shape)
        return cls(source, Epilogue.plain(source.dtype, destination), channels, before)

    @property
    def destination(self) -> Tensor:
        return self.writes[0]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.source,)

    @property
    def work(self) -> int:
        return self.destination.size

    @property
    def summary(self) -> str:
        return f"{self.source.dtype} pad {format_sizes(self.source.shape)}"


@register
class DevicePad(DeviceOperation[PadProblem]):
    """The one instance of that copy. It is a step of convolutions, and no function calls it."""

    problem_type = PadProblem
    name_format: ClassVar = {}

    @classmethod
    def instances_for(cls, chip: Chip) -> Sequence["DevicePad"]:
        return [cls()]

    def estimate(self, problem: PadProblem, chip: Chip) -> float:
        return problem.destination.span[1] / chip.compute_units / UNIT_BYTES_PER_CYCLE

    def build(self, problem: PadProblem, plan: PlanBuilder) -> None:
        source, destination = problem.source, problem.destination
        (images, rows, pitch), chunks = destination.shape, destination.span[1] // WIDEST_ACCESS
        grid = Grid.of(ceil_div(chunks, THREADS), THREADS, chunks, pitch, source.shape[2] + problem.before)
        program = Program(
            entry="conv_pad",
            file="conv/pad.hip",
            threads=THREADS,
            definitions={
                "THREADS": THREADS,
                "CHANNELS": problem.channels,
                "Index": grid.index_type,
                "Stored": source.dtype,
                "Element": destination.dtype,
            },
        )
        step, *strides = (stride * source.dtype.itemsize for stride in source.strides[::-1])
        parameters: Struct = {
            "axes": divisors([chunks // (images * rows), rows, images]),
            "chunks": chunks,
            "columns": source.shape[2],
            "channels": source.shape[3],
            "padding": problem.before,
            "from": {"data": Address.of(source), "step": step, "strides": strides},
            "to": Address.of(destination),
        }
        plan.launch(Launch(program, grid.blocks, 0, parameters))
