"""Times every instance on one argument. This is the only part of the fitting that needs a GPU."""

import functools
import statistics

import ckcupy as ck
from ckcupy.ops.registry import ranked
from ckcupy.tuning.trial import compile_in_parallel
from tests.benchmarks.racing import Contender

FURTHER_TURNS = 4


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
