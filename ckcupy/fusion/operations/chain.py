"""Writes a chain of reductions and formulas as the C++ that kernels/rows/chain.hip takes, which explains the levels."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ckcupy.formula.codegen import FORMULAS_KEPT, Writer
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Reference, Step, Trace
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.runtime.dtypes import BF16, F16, F32, DType
from ckcupy.runtime.program import cpp, template
from ckcupy.runtime.tensors import WIDEST_ACCESS, next_power_of_two, round_up

_SHARED_DIVISIONS = {F16: "divide_by_shared", BF16: "divide_by_any_shared"}  # no float16 is subnormal in float32


class ChainReduction(NamedTuple):
    reduce_op: ReduceOp
    stage: int
    term: Reference
    position: Reference  # which only an operator with an index looks at


class Chain(NamedTuple):
    """A formula whose first inputs are the results of its own reductions. The others are the kernel's inputs."""

    types: tuple[ValueType, ...]
    steps: tuple[Step, ...]
    reductions: tuple[ChainReduction, ...]
    results: tuple[Reference, ...]
    inputs_of_row: tuple[bool, ...]
    outputs_of_row: tuple[bool, ...]


class Slot(NamedTuple):
    """Where and when a value is known."""

    number: int
    dtype: DType
    is_of_row: bool
    level: int


class ChainCode(NamedTuple):
    """The generated parts of the kernel.

    Attributes:
        operands: The slots of the kernel's inputs, and then of its outputs.
        state_bytes: The size of the largest stage's state.
        carried_bytes: The most that an element keeps in registers from one level to the next.
    """

    definitions: dict[str, str | int | bool]
    formulas: str
    operands: list[Slot]
    state_bytes: int
    carried_bytes: int

    @property
    def fingerprint(self) -> tuple[str, ...]:
        return self.formulas, str(self.definitions["StageOps"])


@functools.lru_cache(FORMULAS_KEPT)
def chain_code(chain: Chain, position_type: str) -> ChainCode:
    return _ChainWriter(chain).code(position_type)


def _are_of_row(chain: Chain) -> list[bool]:
    """Tells of each input and each step whether it has one value for a whole row."""
    are_of_row = [True] * len(chain.reductions) + list(chain.inputs_of_row)
    for step in chain.steps:
        are_of_row.append(all(are_of_row[x] for x in step.arguments if isinstance(x, int)))
    return are_of_row


def _with_shared_divisors(chain: Chain) -> Iterator[Step]:
    """Yields the steps, where a 16-bit division by a row's value or a constant uses one reciprocal for each row."""
    are_of_row = _are_of_row(chain)
    for number, step in enumerate(chain.steps, len(chain.types)):
        is_division = step.operation == "divide" and step.dtype in _SHARED_DIVISIONS and not are_of_row[number]
        is_shared = is_division and (not isinstance(divisor := step.arguments[1], int) or are_of_row[divisor])
        yield step._replace(operation=_SHARED_DIVISIONS[step.dtype]) if is_shared else step


class _ChainWriter:
    """Puts each value at the first level that needs it. Each term and each result is a copy, in a slot of its own."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._stages = chain, 1 + max(x.stage for x in chain.reductions)
        wanted = [*(x.term for x in chain.reductions), *(x.position for x in chain.reductions), *chain.results]
        self._writer = writer = Writer(F32, quick=False)
        writer.write_steps(Trace(chain.types, tuple(_with_shared_divisors(chain)), 0, chain.types[0]))
        copies = [Step("positive", (x,), writer.term(x).dtype) for x in wanted]
        for step in copies:
            writer.step(step)
        self._first_copy = len(chain.types) + len(chain.steps)
        self._arguments: list[list[int]] = [[] for _ in chain.types] + [
            [x for x in step.arguments if isinstance(x, int)] for step in (*chain.steps, *copies)
        ]
        self._slots = self._place()

    def _place(self) -> list[Slot]:
        chain, count = self._chain, len(self._chain.reductions)
        are_of_row = _are_of_row(chain) + [False] * 2 * count + list(chain.outputs_of_row)
        earliest = [x.stage + 1 for x in chain.reductions] + [0] * len(chain.inputs_of_row)
        for arguments in self._arguments[len(chain.types) :]:
            earliest.append(max((earliest[x] for x in arguments), default=0))
        results = range(self._first_copy + 2 * count, len(earliest))
        self._has_last_pass = any(earliest[x] == self._stages and not are_of_row[x] for x in results)
        levels = [self._stages] * self._first_copy + [x.stage for x in chain.reductions] * 2
        levels += [self._stages - (not are_of_row[x] and not self._has_last_pass) for x in results]
        for value in reversed(range(len(levels))):
            for x in self._arguments[value]:
                levels[x] = min(levels[x], levels[value])
        levels[:count] = earliest[:count]
        return [Slot(n, self._writer.term(n).dtype, are_of_row[n], level) for n, level in enumerate(levels)]

    def code(self, position_type: str) -> ChainCode:
        slots, inputs, count = self._slots, len(self._chain.types), len(self._chain.reductions)
        last_use: dict[int, int] = {}  # the last level that reads each value from its slot
        for user in slots:
            for x in (slots[number] for number in self._arguments[user.number]):
                if (x.is_of_row, x.level) != (user.is_of_row, user.level):
                    last_use[x.number] = max(last_use.get(x.number, 0), user.level)
        members = [x for x in slots if x.number in last_use or not inputs <= x.number < self._first_copy]
        stages = [self._stage(stage, position_type) for stage in range(self._stages)]
        carried = (
            sum(
                max(x.dtype.itemsize, 4)
                for x in members
                if not x.is_of_row and x.level <= level < last_use.get(x.number, 0)
            )
            for level in range(self._stages)
        )
        definitions: dict[str, str | int | bool] = {
            "STAGES": self._stages,
            "REDUCTIONS": count,
            "HAS_LAST_PASS": self._has_last_pass,
            "RowValues": _tuple_of({x.number: x.dtype for x in members if x.is_of_row}),
            "ElementValues": _tuple_of({x.number: x.dtype for x in members if not x.is_of_row}),
            "StageOps": _tuple_of({number: op for number, (op, _) in enumerate(stages)}),
            "ReduceOp": stages[-1][0],
        }
        formulas = f"struct Formulas {{\n{self._function(True, members)}{self._function(False, members)}}};"
        operands = slots[count:inputs] + slots[self._first_copy + 2 * count :]
        return ChainCode(definitions, formulas, operands, max(size for _, size in stages), max(carried))

    def _stage(self, stage: int, position_type: str) -> tuple[str, int]:
        """Returns a stage's operator, and the size of its state. The largest members come first, so none is padded."""
        count, parts = len(self._chain.reductions), []
        for number, (reduce_op, own_stage, _, _) in enumerate(self._chain.reductions):
            op = reduce_op.definition(position_type)
            term, position = self._first_copy + number, self._first_copy + count + number
            reduction = template(
                "Reduction", number, template("PositionOf", op) if reduce_op.has_index else op, term, position
            )
            parts += [(reduce_op.state_bytes(position_type), reduction)] * (own_stage == stage)
        parts.sort(key=lambda part: -part[0])
        total = sum(size for size, _ in parts)
        alignment = min(next_power_of_two(total), WIDEST_ACCESS)
        return template("Together", alignment, *(reduction for _, reduction in parts)), round_up(total, alignment)

    def _function(self, is_of_row: bool, members: list[Slot]) -> str:
        """Returns the function that computes a row's values, or an element's, at each level."""
        inputs, kept = len(self._chain.types), {x.number for x in members}
        by_level: dict[int, list[int]] = defaultdict(list)
        for x in self._slots[inputs:]:
            by_level[x.level] += [x.number] * (x.is_of_row == is_of_row)

        def member(number: int) -> str:
            return f"get<{number}>({'row' if self._slots[number].is_of_row else 'element'})"

        blocks = []
        for level, own in sorted(by_level.items()):
            read = sorted({x for number in own for x in self._arguments[number]} - set(own))
            lines = [
                *(f"const {cpp(self._slots[x].dtype)} x{x} = {member(x)};" for x in read),
                *(self._writer.lines[number - inputs] for number in own),
                *(f"{member(number)} = x{number};" for number in own if number in kept),
            ]
            body = "".join(f"      {line}\n" for line in lines)
            blocks += [f"    if constexpr (LEVEL == {level}) {{\n{body}    }}\n"] * bool(own)
        signature = (
            "of_row(RowValues& row)" if is_of_row else "of_element(const RowValues& row, ElementValues& element)"
        )
        return f"  template <int LEVEL>\n  static CK_DEVICE void {signature} {{\n{''.join(blocks)}  }}\n"


def _tuple_of(members: dict[int, DType] | dict[int, str]) -> str:
    return template("Tuple", *(template("Member", slot, kind) for slot, kind in members.items()))
