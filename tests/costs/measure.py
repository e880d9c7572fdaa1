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

FURTHER_TURNS = 2
MOST_SETS = 16  # of arrays


def time_case(case):
    """Returns the chip, and each instance's microseconds. It uses a new stream, as the default one cannot capture."""
    with cupy.cuda.Stream(non_blocking=True):
        first = argument_of(case, _random_array)
        sets = 1 + 2 * cupy.cuda.Device().attributes["L2CacheSize"] // sum(x.nbytes for x in first.call.values())
        more = (argument_of(case, _random_array) for _ in range(min(sets, MOST_SETS) - 1))
        found = first.target.chip, time_instances(first, *more)
        del first
        cupy.get_default_memory_pool().free_all_blocks()
    return found


def time_instances(argument, *more):
    """Returns each instance's median microseconds, on the same problem's arguments in turn.

    An instance that starts out twice as slow as the best is timed once.
    """
    problem, target = argument.problem, argument.target
    instances = [op for op in ranked(problem, target.chip) if op.is_supported_argument(argument)]
    compile_in_parallel([(op, argument) for op in instances])
    contenders, turns = {}, {}
    for op in instances:
        run = op.plan(problem, target).run
        contenders[op] = Contender([functools.partial(run, x.args) for x in (argument, *more)], most_calls=4)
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
