"""Generates programs of ufuncs, views, reductions, products and assignments, on arrays of mixed types.

Every value is a small integer, or an integer type's wrapped one, so a program has one right answer in any precision.
"""

import random
import warnings

import numpy as np

LENGTHS = [1, 2, 3, 5, 8, 20, 33, 64]
TYPES = ["f4"] * 5 + ["f2", "f8", "i4", "i1", "u1", "i8", "?"]
LARGEST_FLOAT = 1000  # so that float16 holds every value
UFUNCS = [
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "np.maximum({x}, {y})", "np.where({x} > {y}, {x}, {z})", "{x} <= {y}"),
    *("-{x}", "abs({x})", "{x} * 3", "{x} + n", "{x} * s", "{x} % 5", "{x} // 2", "{x} ** 2", "np.clip({x}, 1, 4)"),
    *("{x}.astype('{type}')", "{x}.copy()", "np.floor(np.sqrt(abs({x}) + 0.5))", "np.zeros_like({x})"),
]
VIEWS = [
    *("{x}.T", "{x}[{key}]", "{x}[{key}]", "{x}[..., None]", "{x}.reshape(-1)", "{x}.reshape({x}.shape[::-1])"),
    *("{x}.swapaxes(0, {axis})", "np.flip({x}, {axis})", "np.roll({x}, n, {axis})", "np.take({x}, [0, -1, 0], {axis})"),
    *("np.concatenate([{x}, {y}], {axis})", "{x}[1:] + {x}[:-1]", "{x}[..., 2:] - {x}[..., :-2]"),
    *("np.pad({x}, 1, 'reflect')", "np.diff({x}, axis={axis}, prepend={y})"),
]
REDUCTIONS = [
    *("{x}.sum({axis}, keepdims=True)", "{x}.sum({axis})", "{x}.max({axis}, keepdims=True)", "{x}.min()", "{x}.sum()"),
    *("{x} - {x}.max({axis}, keepdims=True)", "{x}.argmax({axis})", "{x}.any({axis})", "np.cumsum({x}, {axis})"),
    *("{x} * ({y} > 0).sum({axis}, keepdims=True)", "{x} @ {y}", "{x} @ {y}.T", "{x}.T @ {y}"),
    *("{x}[{y} > 0].sum()", "np.einsum('ij,ij->j', {x}, {y})"),
]
WRITES = [
    *(
        "{x}[...] = {y}",
        "{x}[{key}] = {y}[{key}]",
        "{x}[{key}] = n",
        "{x} += {y}",
        "{x} *= 2",
        "{x}[{key}] -= {y}[{key}]",
    ),
    *("{x}[1:] = {x}[:-1] + 1", "{x}[1:-1] += {x}[2:] - {x}[:-2]", "{x}[...] = {x}[::-1]", "{x}[{x} > 2] = 1"),
    *("np.add({x}, {y}, out={z})", "{x}[..., 1:] = {y}[..., :-1]", "{x}[{y} > 0] += {z}[{y} > 0]"),
    *("{x}[np.arange(len({x}))[::-2]] = {y}[::2]", "np.fill_diagonal({x}, n)"),
    "{x}[np.arange(len({x})), {y}.reshape(len({x}), -1).argmax(1)] -= 1",
]


class Program:
    """`function` takes what `arguments` returns, of which the first two arrays may be views of one."""

    def __init__(self, seed, statements):
        self._random = choose = random.Random(seed)
        shape = tuple(choose.choices(LENGTHS, k=choose.choice([1, 2, 2, 2, 3])))
        shape = shape if np.prod(shape) < 5000 else shape[:2]
        shapes = [shape, shape, choose.choice([shape, shape[::-1], shape[-1:]])]
        data = np.random.default_rng(seed)
        self._values = [data.integers(-3, 4, each).astype(choose.choice(TYPES)) for each in shapes]
        self._views = choose.choice(["a, b, c"] * 4 + ["a, a, c", "a, a[::-1], c", "a[1:], a[:-1], c[..., 1:]"])
        self._lines, self._names = [], ["a", "b", "c"]
        self._now = self._run([])
        for _ in range(20 * statements):
            if len(self._lines) < statements:
                self._try_statement()
        returned = dict.fromkeys([self._names[-1], *choose.choices(self._names, k=2)])
        self.source = "\n    ".join(["def f(a, b, c, n, s):", *self._lines, f"return [{', '.join(returned)}]"])
        exec(self.source, names := {"np": np})
        self.function = names["f"]

    def arguments(self, place=np.copy):
        """Returns new arrays, and the arguments, which are those or views of them."""
        arrays = list(map(place, self._values))
        return arrays, (*eval(self._views, dict(zip("abc", arrays, strict=True))), 2, -2.0)

    def __str__(self):
        return f"{self.source}\non {self._views} of {[(x.dtype.name, x.shape) for x in self._values]}"

    def _run(self, lines):
        names = {"np": np, **dict(zip("abcns", self.arguments()[1], strict=True))}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exec("\n".join(lines), names)
        return names

    def _try_statement(self):
        choose = self._random
        x, y, z = choose.choices(self._names, [2 ** min(n, 8) for n in range(len(self._names))], k=3)
        shape = np.shape(self._now[x])
        parts = [choose.choice([":", ":", "1:", ":-1", "1:-1", "::2", "::-1", "0", "-1"]) for _ in shape]
        form = choose.choice(kind := choose.choice([UFUNCS, UFUNCS, VIEWS, REDUCTIONS, WRITES]))
        axis, dtype = choose.randrange(len(shape) or 1), choose.choice(TYPES)
        line = form.format(x=x, y=y, z=z, key=", ".join(parts) or "...", axis=axis, type=dtype)
        names = self._names if kind is WRITES else [*self._names, f"t{len(self._lines)}"]
        line = line if kind is WRITES else f"{names[-1]} = {line}"
        try:
            now = self._run([*self._lines, line])
        except (ValueError, TypeError, IndexError, OverflowError, Warning):
            return
        if "+= {z}[" in form and np.ndim(self._now[x]) != np.ndim(self._now[z]):
            return  # such selections broadcast only for some data, so they cannot be traced
        if all(_is_exact(np.asarray(now[name])) for name in names) and not _is_undefined(form, self._now, x, y, dtype):
            self._lines, self._names, self._now = [*self._lines, line], names, now


def _is_exact(x):
    is_small = x.dtype.kind != "f" or bool(np.all((abs(x) <= LARGEST_FLOAT) & (x == np.round(x))))
    return is_small and x.size <= 20_000 and x.ndim <= 4


def _is_undefined(form, values, x, y, dtype):
    """Tells whether a statement converts a float to an integer type that lacks it, or sums where NumPy rounds."""
    x, y = np.asarray(values[x]), np.asarray(values[y])
    source, to = (x, np.dtype(dtype)) if "astype" in form else (y, x.dtype) if "] = {y}" in form else (x, x.dtype)
    if source.dtype.kind == "f" and to.kind in "iu" and source.size:
        return float(source.min()) < np.iinfo(to).min or float(source.max()) > np.iinfo(to).max
    is_summed = any(word in form for word in ("sum(", "@"))
    return (is_summed and np.float16 in (x.dtype, y.dtype) and abs(x.astype("f8")).sum() > 2048) or (
        "sqrt" in form and abs(x.astype("f8")).max(initial=0) > 100
    )
