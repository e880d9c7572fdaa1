"""Gives torch.compile the approximate tanh instruction, which its experts use for a softcap or a gate."""

import functools

import torch
from torch._inductor.lowering import make_pointwise, register_lowering
from torch._inductor.virtualized import ops


@torch.library.custom_op("ckcupy_benchmarks::tanh", mutates_args=())
def approximate_tanh(x: torch.Tensor) -> torch.Tensor:
    return torch.tanh(x)


approximate_tanh.register_fake(torch.tanh)


@register_lowering(torch.ops.ckcupy_benchmarks.tanh)
def _lowered(x):
    return make_pointwise(functools.partial(ops.inline_asm_elementwise, asm="tanh.approx.f32 $0, $1;"))(x)
