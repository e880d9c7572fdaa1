"""Times every instance on one argument. This is the only part of the fitting that needs a GPU."""

import functools
import statistics

import cupy

import ckcupy as ck
from ckcupy.ops.registry import ranked
from ckcupy.tuning.trial import compile_in_parallel
from tests.benchmarks.data import normal
from tests.benchmarks.racing import Contender
from tests.costs.cases import argument_of

FURTHER_TURNS = 4


def time_case(case):
    """Returns the chip, and each instance's microseconds. It uses a new stream, as the default one cannot capture."""
    with cupy.cuda.Stream(non_blocking=True):
        argument = argument_of(case, _random_array)
        found = argument.target.chip, time_instances(argument)
        del argument
        cupy.get_default_memory_pool().free_all_blocks()
    return found


def time_instances(argument):
    """Returns each instance's median microseconds. One that starts out twice as slow as the best is timed once."""
    problem, target = argument.problem, argument.target
    instances = [op for op in ranked(problem, target.chip) if op.is_supported_argument(argument)]
    compile_in_parallel([(op, argument) for op in instances])
    contenders, turns = {}, {}
    for op in instances:
        contenders[op] = Contender([functools.partial(op.plan(problem, target).run, argument.args)], most_calls=8)
        contenders[op].warm_up()
        contenders[op].capture()
        turns[op] = [contenders[op].turn()]
    best = min(first for [first] in turns.values())
    for op in FURTHER_TURNS * [op for op in instances if turns[op][0] < 2 * best]:
        turns[op].append(contenders[op].turn())
    contenders.clear()
    ck.release_graph_memory()
    return {op: statistics.median(each) for op, each in turns.items()}


def _random_array(shape, dtype):
    """ckcupy converts the values, because CuPy 13 cannot convert to bfloat16."""
    array = cupy.empty(shape, dtype)
    ck.copyto(array, normal(shape, cupy.float32, scale=32 if dtype.kind == "i" else 1), casting="unsafe")
    return array
