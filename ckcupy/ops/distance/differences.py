"""Configures the kernels in kernels/distance/, which compute distances from differences."""

from ckcupy.ops.distance.centring import Points
from ckcupy.ops.distance.problem import EXPANDED_METRICS, DistanceProblem
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.strided import Access, Axis, Grid, axes_of, divisors, vector_length
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import I64
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition, Program, template
from ckcupy.runtime.tensors import Tensor, ceil_div, next_power_of_two

THREADS = 256
ITEMS = 4  # vectors of the result that a thread looks at
LEAST_LANE_VECTORS, MOST_LANE_VECTORS = 2, 16  # of a point, that each of a pair's lanes should have
LINE_LANES = 8  # whose vectors fill a cache line; further lanes add only shuffles


def close_pairs_launch(problem: DistanceProblem, x: Points, y: Points, epilogue: Epilogue) -> Launch:
    """Returns the launch that replaces each NaN in the epilogue's result."""
    result = epilogue.outputs[0]
    if abs(result.moving_strides[0]) == 1:
        x, y, epilogue = y, x, epilogue.map(lambda each: each.with_last_axis(0))
        result = epilogue.outputs[0]
    rows, columns = axes_of(result.shape, epilogue.tensors)
    vector, vectors = _vectorized(columns, rows, [result])
    outputs = epilogue.strided(columns._replace(length=1), [columns, rows], template("Sum", problem.real))
    marked, items = Access.of(result, 0, vector, [vectors, rows]), vectors.length * rows.length
    grid = Grid.of(ceil_div(items, ITEMS * THREADS), THREADS, result.size + ITEMS * THREADS)
    shared, differences = _differences(problem, x, y)
    own: dict[str, Definition] = {
        "ITEMS": ITEMS,
        "RESULT_VEC": vector.length,
        "Index": grid.index_type,
        "Result": marked.accessor(0, problem.real),
        "Outputs": outputs.definition,
    }
    headers, code = ["reduce/ops.h", "reduce/epilogue.h"], [epilogue.formula.definition("Formula")]
    program = Program("distance_of_close_pairs", "distance/close_pairs.hip", THREADS, shared | own, headers, code)
    parameters: Struct = {
        "differences": differences,
        "items": divisors([vectors.length, rows.length]),
        "item_count": items,
        "result": marked.fields(),
        "outputs": outputs.fields,
    }
    return Launch(program, grid.blocks, 0, parameters)


def neighbours_launch(
    problem: DistanceProblem, x: Points, y: Points, distances: Tensor, neighbours: Tensor, chip: Chip
) -> Launch:
    """Returns the launch that writes each x's distances from those of y's points whose numbers `neighbours` has."""
    shared, differences = _differences(problem, x, y)
    vectors = _along_points(x, y)[1].length
    wanted = max(min(vectors // LEAST_LANE_VECTORS, LINE_LANES), vectors // MOST_LANE_VECTORS, 1)
    lanes = min(chip.lanes, next_power_of_two(wanted))
    threads, axes = lanes * distances.size, axes_of(distances.shape, [neighbours, distances])[::-1]
    read, written = (
        Access.of(each, i, axes[0]._replace(length=1), axes) for i, each in enumerate((neighbours, distances))
    )
    grid = Grid.of(ceil_div(threads, THREADS), THREADS, threads + THREADS)
    own: dict[str, Definition] = {
        "Index": grid.index_type,
        "Neighbours": read.accessor(0, I64),
        "Distances": written.accessor(0, problem.real),
    }
    program = Program("distance_of_neighbours", "distance/neighbours.hip", THREADS, shared | own, ["core/strided.h"])
    parameters: Struct = {
        "differences": differences,
        "threads": divisors([lanes, *distances.shape[::-1]]),
        "thread_count": threads,
        "neighbours": read.fields(),
        "distances": written.fields(),
    }
    return Launch(program, grid.blocks, 0, parameters)


def _differences(problem: DistanceProblem, x: Points, y: Points) -> tuple[dict[str, Definition], Struct]:
    """Returns the definitions and the parameters of difference.h."""
    vector, vectors, points = _along_points(x, y)
    accesses = [Access.of(each.given, number, vector, [vectors, points]) for number, each in enumerate((x, y))]
    definitions: dict[str, Definition] = {
        "THREADS": THREADS,
        "VEC": vector.length,
        "METRIC": EXPANDED_METRICS.index(problem.metric),
        "Real": problem.real,
        **{name: access.accessor(0, problem.real) for name, access in zip("XY", accesses, strict=True)},
    }
    fields: dict[str, Struct] = {
        name: {"tensor": access.fields(), "norms": Address.of(each.norms) if each.norms else 0}
        for name, access, each in zip("xy", accesses, (x, y), strict=True)
    }
    return definitions, {**fields, "vectors": vectors.length}


def _along_points(x: Points, y: Points) -> tuple[Axis, Axis, Axis]:
    """Returns a vector of coordinates, the axis of a point's vectors, and the axis of the points."""
    arrays = [x.given, y.given]
    points, coordinates = axes_of((max(each.shape[0] for each in arrays), x.given.shape[1]), arrays)
    return *_vectorized(coordinates, points, arrays), points


def _vectorized(inner: Axis, outer: Axis, arrays: list[Tensor]) -> tuple[Axis, Axis]:
    """Cuts an axis into the widest vectors that all the arrays can load at once."""
    return inner.split(min(vector_length(each, i, inner, [outer]) for i, each in enumerate(arrays)))
