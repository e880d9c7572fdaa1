"""NumPy's rules for `einsum`, `tensordot` and `dot`. opt_einsum reads the subscripts, and orders the products."""

import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from opt_einsum import contract_path, get_symbol
from opt_einsum.parser import parse_einsum_input

from ckcupy.ops.call import CallSpec, Fallback, Lowered
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.complex import ComplexContraction, real_view
from ckcupy.ops.gemm.contraction import Contraction, Term, natural_order
from ckcupy.ops.gemm.lowering import OTHER_COMPLEX, MatmulOptions, ProductTypes, lacks_complex_kernel, memory_order
from ckcupy.runtime.dtypes import F32, I64, U64, DType, is_float
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Shape, Tensor

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # for which the numbers in a list of axes stand


class EinsumOptions(NamedTuple):
    """`optimize` is NumPy's argument of that name, with tuples in place of lists."""

    subscripts: str
    dtype: Any = None
    order: str = "K"
    casting: str = "same_kind"
    optimize: Any = True

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        inputs, output = _parse(self.subscripts, spec.inputs)
        lengths, (formula,) = _lengths(inputs, spec.inputs), spec.formulas
        if formula is None and (reason := self._reason_for_cupy(spec, inputs, output)):
            return Fallback("einsum", reason, {"dtype": self.dtype}, self._for_cupy, copies_to_out=True)
        shape, terms = tuple(lengths[index] for index in output), list(map(Term.of, spec.inputs, inputs))
        depth = math.prod(length for index, length in lengths.items() if index not in output)
        types = ProductTypes.of(spec, spec.inputs, shape, depth, self.dtype, self.casting)
        takes_steps = len(terms) > 2 or any(_is_summed_alone(x, terms, output) for x in terms if len(terms) > 1)
        types = _widened(types) if takes_steps else types
        kind = ComplexContraction if types.is_complex else Contraction
        contraction = kind(lengths, types.ab_dtype, types.acc_dtype, _step_dtype(types))
        terms, indices = list(map(contraction.term, spec.inputs, inputs)), output + contraction.part
        for first, second in self._pairs(inputs, output, lengths)[:-1]:
            rest = [x for place, x in enumerate(terms) if place not in (first, second)]
            kept = {*indices, *(index for x in rest for index in x.strides)}
            terms = [*rest, contraction.multiplied(terms[first], terms[second], kept)]

        order = memory_order(self.order, spec.inputs, len(shape))
        if self.order == "K" and len(terms) == 2 and formula is None:
            order = tuple(map(output.index, natural_order(terms[0], terms[1], output)))
        result = types.result_in(order)
        if len(terms) == 2:
            problem = contraction.last_product(terms[0], terms[1], types.epilogue(result).map(real_view), indices)
            return Lowered(problem.with_shared_start() if spec.has_shared_start else problem, (result,))
        (x,), destination = terms, real_view(result)
        if x.strides.keys() - set(indices):
            return Lowered(contraction.last_alone(x, types.epilogue(result).map(real_view), indices), (result,))
        source = replace(x.tensor, shape=destination.shape, strides=tuple(x.strides.get(i, 0) for i in indices))
        return Lowered(lower_copy(source, destination, formula), (result,))

    def _reason_for_cupy(self, spec: CallSpec, inputs: Sequence[str], output: str) -> str | None:
        if lacks_complex_kernel(spec, self.dtype):
            return OTHER_COMPLEX
        is_view = len(inputs) == 1 and set(inputs[0]) == set(output)
        if is_view and not spec.outs and self.dtype is None and self.order == "K":
            return "the result is a view, so nothing is computed"
        return None

    def _for_cupy(self, *operands: Any) -> tuple[Any, ...]:
        return self.subscripts, *operands

    def _pairs(self, inputs: Sequence[str], output: str, lengths: dict[str, int]) -> list[tuple[int, int]]:
        """Returns the places of the two terms of each product, in a list of terms at whose end the product is put."""
        if len(inputs) <= 2:
            return [(0, 1)]
        shapes = [tuple(lengths[index] for index in indices) for indices in inputs]
        path = contract_path(f"{','.join(inputs)}->{output}", *shapes, shapes=True, **_search(self.optimize))[0]
        return _in_pairs(path, len(inputs))


class TensordotOptions(NamedTuple):
    """`axes` is a number of axes, or the tuples of a's axes and of b's."""

    axes: Any
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        a, b = spec.inputs
        if lacks_complex_kernel(spec, self.dtype) and spec.formulas[0] is None:
            return Fallback("tensordot", OTHER_COMPLEX, {"axes": self.axes}, lambda *ab: ab, copies_to_out=True)
        if isinstance(self.axes, int):
            if not 0 <= self.axes <= min(a.ndim, b.ndim):
                raise ValueError(f"axes is {self.axes}, but a is {a.shape} and b is {b.shape}; give a number of axes")
            return _lower_tensordot(spec, range(a.ndim - self.axes, a.ndim), range(self.axes), self.dtype)
        return _lower_tensordot(spec, self.axes[0], self.axes[1], self.dtype)


class DotOptions(MatmulOptions):
    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        a, b = spec.inputs
        if 0 in (a.ndim, b.ndim) and self.is_plain(spec):
            spec.output(a.shape + b.shape, a.dtype)
            reason = "an operand has no dimensions, so this is no matrix product"
            return Fallback("multiply", reason, {"dtype": self.dtype})
        for out in spec.outs:  # which `matmul` would fill with copies of the result
            if out.ndim > a.ndim + b.ndim - 2 >= 0:
                raise ValueError(f"out has shape {out.shape}, but the result has {a.ndim + b.ndim - 2} dimensions")
        if min(a.ndim, b.ndim) < 2 or b.ndim == 2:
            return super().lower(spec)
        if any(self.packings):
            raise ValueError(f"b has shape {b.shape}, but with int4 it may have only two dimensions; use ck.matmul")
        return TensordotOptions(((-1,), (-2,)), self.dtype).lower(spec)


def subscripts_of(lists: Sequence[Sequence[Any]], has_output: bool) -> str:
    """Spells the form of `einsum` with lists of axes as subscripts."""

    def letter(axis: Any) -> str:
        if axis is Ellipsis:
            return "..."
        if not isinstance(axis, int | np.integer):
            raise TypeError(f"a list of subscripts holds {axis!r}; each must be an integer or an ellipsis")
        if not 0 <= axis < len(LETTERS):
            raise ValueError(f"a list of subscripts holds {axis}; each must be from 0 to {len(LETTERS) - 1}")
        return LETTERS[axis]

    spelt = ["".join(map(letter, axes)) for axes in lists]
    return f"{','.join(spelt[:-1])}->{spelt[-1]}" if has_output else ",".join(spelt)


def _lower_tensordot(spec: CallSpec, a_axes: Sequence[int], b_axes: Sequence[int], dtype: Any) -> Lowered | Fallback:
    a, b = spec.inputs
    a_axes, b_axes = _checked_axes(a, a_axes), _checked_axes(b, b_axes)
    a_lengths, b_lengths = (tuple(x.shape[axis] for axis in axes) for x, axes in ((a, a_axes), (b, b_axes)))
    if a_lengths != b_lengths:
        raise ValueError(
            f"a is {a.shape} and b is {b.shape}, so the axes to be summed have the lengths {a_lengths} and "
            f"{b_lengths}; they must be equal"
        )
    first = [get_symbol(axis) for axis in range(a.ndim)]
    partners = dict(zip(b_axes, a_axes, strict=True))
    second = [get_symbol(partners.get(axis, a.ndim + axis)) for axis in range(b.ndim)]
    output = [index for index in first + second if (index in first) != (index in second)]
    return EinsumOptions("{},{}->{}".format(*map("".join, (first, second, output))), dtype, "C").lower(spec)


def _checked_axes(x: Tensor, axes: Sequence[int]) -> Shape:
    if not all(-x.ndim <= axis < x.ndim for axis in axes):
        raise IndexError(f"{x.name} has {x.ndim} dimensions, so it lacks one of the axes {tuple(axes)}")
    if len({axis % x.ndim for axis in axes}) < len(axes):
        raise ValueError(f"the axes of {x.name} are {tuple(axes)}; each may be summed only once")
    return tuple(axis % x.ndim for axis in axes)


def _parse(subscripts: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """Returns the indices of each operand and of the result, with every ellipsis spelt out."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise ValueError(f"the subscripts {subscripts!r} are for {len(terms)} operands, but there are {len(operands)}")
    for name, indices in (*((x.name, term) for x, term in zip(operands, terms, strict=True)), ("the result", wanted)):
        if stray := next((x for x in indices.replace("...", "", 1) if not x.isalpha()), None):
            raise ValueError(f"the subscripts of {name} are {indices!r}, and {stray!r} is no letter or ellipsis")
    for x, indices in zip(operands, terms, strict=True):
        named = len(indices.replace("...", ""))
        if x.ndim < named or (x.ndim > named and "..." not in indices):
            raise ValueError(f"{x.name} has shape {x.shape}, but its subscripts {indices!r} name {named} axes")
        if x.ndim > named and arrow and "..." not in wanted:
            raise ValueError(f"the ellipsis of {x.name} stands for some axes, so the result's subscripts need one too")
    if repeated := re.search(r"(\w).*\1", wanted):
        raise ValueError(f"the result's subscripts are {wanted!r}, which name {repeated[1]!r} twice")
    if lacking := [index for index in wanted if index not in given + "."]:
        raise ValueError(f"the result's subscripts are {wanted!r}, but no operand has the index {lacking[0]!r}")
    spelt = given + arrow + (wanted if "..." in given else wanted.replace("...", ""))
    inputs, output, _ = parse_einsum_input([spelt, *(x.shape for x in operands)], shapes=True)
    return inputs.split(","), output


def _lengths(inputs: Sequence[str], operands: Sequence[Tensor]) -> dict[str, int]:
    """Returns each index's length. A length of 1 broadcasts between operands, but not along a diagonal."""
    lengths: dict[str, int] = {}
    sources: dict[str, Tensor] = {}
    for indices, x in zip(inputs, operands, strict=True):
        for axis, (index, length) in enumerate(zip(indices, x.shape, strict=True)):
            if length != x.shape[indices.index(index)]:
                raise ValueError(f"{x.name} has shape {x.shape}, so its diagonal {index!r} has axes of unequal length")
            if lengths.setdefault(index, 1) == 1:
                lengths[index], sources[index] = length, x
            elif length not in (1, lengths[index]):
                raise ValueError(
                    f"axis {axis} of {x.name}, the index {index!r}, has length {length}, but in "
                    f"{sources[index].name} it has length {lengths[index]}"
                )
    return lengths


def _search(optimize: Any) -> dict[str, Any]:
    """Returns opt_einsum's keywords for NumPy's `optimize`."""
    if isinstance(optimize, tuple) and optimize[:1] == ("einsum_path",):
        return {"optimize": list(optimize[1:])}
    method, limit = optimize if isinstance(optimize, tuple) and len(optimize) == 2 else (optimize, None)
    if method not in (True, False, None, "greedy", "optimal"):
        raise TypeError(f"optimize is {optimize!r}; give True, False, 'greedy', 'optimal' or a path of np.einsum_path")
    return {"optimize": method or False, "memory_limit": limit}


def _in_pairs(path: Sequence[Sequence[int]], operands: int) -> list[tuple[int, int]]:
    """Rewrites a path, whose steps may take any number of terms, so that each takes two."""
    theirs, ours, pairs = list(range(operands)), list(range(operands)), []
    for step in path:
        whole, *more = (theirs[place] for place in step)
        theirs = [term for place, term in enumerate(theirs) if place not in step]
        for term in more:
            pairs.append((ours.index(whole), ours.index(term)))
            ours = [x for x in ours if x not in (whole, term)]
            ours.append(whole := operands + len(pairs))
        theirs.append(whole)
    if len(ours) > 1:
        raise ValueError(f"the path {list(path)} leaves {len(ours)} terms; it must multiply them all")
    return pairs


def _is_summed_alone(x: Term, terms: Sequence[Term], output: str) -> bool:
    return any(index not in output and sum(index in y.strides for y in terms) == 1 for index in x.strides)


def _widened(types: ProductTypes) -> ProductTypes:
    """Returns types in which integers have 64 bits, as the sums of one step are the factors of the next."""
    if is_float(types.acc_dtype):
        return types
    return types._replace(acc_dtype=U64 if types.ab_dtype == U64 else I64)


def _step_dtype(types: ProductTypes) -> DType:
    """Returns the accumulator's type, unless the operands and the result have 16 bits, which matrix cores need."""
    is_narrow = types.acc_dtype == F32 and types.ab_dtype.itemsize == types.result.dtype.itemsize == 2
    return types.ab_dtype if is_narrow else types.acc_dtype
