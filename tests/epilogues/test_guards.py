"""A warm call does not trace its formula, and yet no change to what the formula reads gives a stale result."""

import functools
import math
import types

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.formula import binding
from ckcupy.formula.guards import NoGuardError, guard
from tests.support import assert_equal, place

# Each program defines `f`, which doubles. Its change makes `f` triple. The flag says whether `f` has a guard.
PROGRAMS = {
    "global": ("k = 2\ndef f(x): return x * k", "k = 3", True),
    "closure": ("def make(k): return lambda x: x * k\nf = make(2)", "f.__closure__[0].cell_contents = 3", True),
    "new closure": ("def make(k): return lambda x: x * k\nf = make(2)", "f = make(3)", True),
    "default": ("def f(x, k=2): return x * k", "f.__defaults__ = (3,)", True),
    "keyword default": ("def f(x, *, k=2): return x * k", "f.__kwdefaults__['k'] = 3", True),
    "mutable default": ("def f(x, k=[2]): return x * k[0]", "f.__defaults__[0][0] = 3", True),
    "code": ("def f(x): return x * 2", "f.__code__ = (lambda x: x * 3).__code__", True),
    "helper's global": ("k = 2\ndef g(x): return x * k\ndef f(x): return g(x)", "k = 3", True),
    "helper": ("def g(x): return x * 2\ndef f(x): return g(x)", "def g(x): return x * 3", True),
    "helper as default": ("k = 2\ndef f(x, g=lambda: k): return x * g()", "k = 3", True),
    "helper's attribute": ("def g(): pass\ng.k = 2\ndef f(x, h=g): return x * h.k", "g.k = 3", True),
    "nested function": ("k = 2\ndef f(x): return (lambda: x * k)()", "k = 3", True),
    "comprehension": ("k = 2\ndef f(x): return sum([x * k for _ in range(1)])", "k = 3", True),
    "attribute": ("c = types.SimpleNamespace(k=2)\ndef f(x): return x * c.k", "c.k = 3", True),
    "module": ("m = types.ModuleType('m')\nm.k = 2\ndef f(x): return x * m.k", "m.k = 3", True),
    "class": ("class C: k = 2\ndef f(x): return x * C.k", "C.k = 3", True),
    "property": ("k = 2\nclass C: p = property(lambda _: k)\nc = C()\ndef f(x): return x * c.p", "k = 3", True),
    "nested container": ("d = {'k': ([2],)}\ndef f(x): return x * d['k'][0][0]", "d['k'][0][0] = 3", True),
    "hidden builtin": ("def f(x): return x * abs(2)", "abs = lambda _: 3", True),
    "ufunc": ("op = np.minimum\ndef f(x): return op(2 * x, 3 * x)", "op = np.maximum", True),
    "signed zero": ("z = -0.0\ndef f(x): return x * (2.5 + math.copysign(0.5, z))", "z = 0.0", True),
    "NumPy scalar": ("k = np.float32(2)\ndef f(x): return x * k", "k = np.float32(3)", True),
    "equal of another type": ("k = 1\ndef f(x): return x * (2 + isinstance(k, float))", "k = 1.0", True),
    "partial": ("f = functools.partial(lambda x, k: x * k, k=2)", "f.keywords['k'] = 3", True),
    "decorator": ("k = 2\ndef g(x): return x * k\nf = functools.wraps(ck.activations.relu)(g)", "k = 3", True),
    "aliased object": ("c = types.SimpleNamespace(k=2)\ndef f(x):\n d = c\n return x * d.k", "c.k = 3", False),
    "chosen object": ("a = b = types.SimpleNamespace(k=2)\ndef f(x): return x * (a or b).k", "a.k = 3", False),
    "method": ("class C:\n k = 2\n def f(self, x): return x * self.k\nf = C().f", "C.k = 3", False),
    "callable": ("class C:\n k = 2\n def __call__(self, x): return x * self.k\nf = C()", "f.k = 3", False),
    "dict's method": ("d = {'k': 2}\ndef f(x): return x * d.get('k')", "d['k'] = 3", False),
    "array's element": ("a = np.array([2.0])\ndef f(x): return x * float(a[0])", "a[0] = 3", False),
    "0-d array": ("a = np.array(2, 'f4')\ndef f(x): return x * a", "a[()] = 3", False),
    "globals()": ("k = 2\ndef f(x): return x * globals()['k']", "k = 3", False),
    "__globals__": ("k = 2\ndef f(x, g=lambda: 0): return x * g.__globals__['k']", "k = 3", False),
    "eval": ("k = 2\ndef f(x): return x * eval('k')", "k = 3", False),
    "import": ("math.k = 2\ndef f(x):\n import math\n return x * math.k", "math.k = 3", False),
    "frompyfunc": ("k = 2\nu = np.frompyfunc(lambda _: k, 1, 1)\ndef f(x): return x * u(0)", "k = 3", False),
    "subclass of int": ("class K(int): pass\nK.v, k = 2, K()\ndef f(x, k=k): return x * k.v", "K.v = 3", False),
    "recursion": ("k = 2\ndef f(x, n=1): return f(x, 0) if n else x * k", "k = 3", False),
    "long list": ("ks = [2] * 1000\ndef f(x): return x * ks[-1]", "ks[-1] = 3", False),
}


@pytest.fixture
def traces(monkeypatch):
    """A list that grows whenever a formula is traced."""
    made, trace = [], binding.trace
    monkeypatch.setattr(binding, "trace", lambda *args: made.append(args) or trace(*args))
    return made


def through(formula, values=(1, 2)):
    return ck.asnumpy(ck.reduce(place(np.array(values, "f4")[:, None]), "sum", 1, epilogue=formula)).tolist()


@pytest.mark.parametrize(("program", "change", "has_guard"), PROGRAMS.values(), ids=PROGRAMS)
def test_no_change_gives_a_stale_result(either, traces, monkeypatch, program, change, has_guard):
    monkeypatch.setattr(math, "k", None, raising=False)
    names = {"np": np, "math": math, "types": types, "functools": functools, "ck": ck}
    exec(program, names)
    assert through(names["f"]) == [2, 4]
    traces.clear()
    assert through(names["f"]) == [2, 4]
    assert not (has_guard and traces)
    exec(change, names)
    assert through(names["f"]) == [3, 6]


def test_a_formula_that_changes_what_it_reads_runs_every_time(either):
    state = [1]

    def alternating(x):
        state[0] = 5 - max(state[0], 2)
        return x * state[0]

    seen = set()
    for _ in range(6):
        state[0] = 2
        seen.add((through(alternating)[0], state[0]))
    assert all(result == left for result, left in seen)


def test_a_formula_that_writes_a_variable_has_no_guard():
    count = 0

    def counting(x):
        nonlocal count
        count = 1
        return x

    with pytest.raises(NoGuardError):
        guard(counting)


def test_a_function_among_the_operands_is_guarded(either, traces):
    factor, formula = 2, ck.epilogue(lambda x, change: change(x))
    assert through(formula(lambda x: x * factor)) == [2, 4]
    factor = 3
    assert through(formula(lambda x: x * factor)) == [3, 6]


def test_scalars_change_with_no_new_trace(either, traces):
    formula = ck.epilogue(lambda x, a, b: ck.activations.relu(x * a) + np.copysign(1, b))
    assert through(formula(1.0, 1.0)) == [2, 3]
    traces.clear()
    assert [through(formula(a, b)) for a, b in ((2.0, 0.0), (2.0, -0.0))] == [[3, 5], [1, 3]]
    assert not traces


def test_one_formula_in_two_places_and_then_two(either):
    x, scale = place(np.ones((2, 1), "f4")), ck.epilogue(lambda x, k: x * k)
    assert_equal(ck.reduce(x, "sum", 1, pre=(both := scale(2.0)), epilogue=both), 4)
    assert_equal(ck.reduce(x, "sum", 1, pre=scale(3.0), epilogue=scale(5.0)), 15)


def test_an_exponent_that_turns_negative_is_still_refused(either):
    x, power = place(np.array([[2], [3]], "i4")), ck.epilogue(lambda x, n: x**n)
    assert_equal(ck.reduce(x, "sum", 1, pre=power(2)), [4, 9])
    with pytest.raises(ValueError, match="negative integer power"):
        ck.reduce(x, "sum", 1, pre=power(-2))
