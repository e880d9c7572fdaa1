import runpy

import numpy as np

import ckcupy as ck
from tests.support import ROOT, sample

EXAMPLE = ROOT / "docs/examples/pca.py"


def test_points_far_from_the_origin_give_what_a_float64_svd_does(either):
    x = (1000 + sample((700, 40), "f8") * np.geomspace(8, 0.01, 40) @ np.linalg.qr(sample((40, 40), "f8"))[0]).astype(
        "f4"
    )
    coordinates, variances = map(ck.asnumpy, runpy.run_path(str(EXAMPLE))["pca"](ck.asarray(x), 5))
    left, singular, _ = np.linalg.svd(x - x.mean(0, dtype="f8"), full_matrices=False)
    np.testing.assert_allclose(variances, singular[:5] ** 2 / 699, rtol=1e-5)
    np.testing.assert_allclose(abs(coordinates), abs(left[:, :5] * singular[:5]), atol=2e-3)


def test_it_runs_as_a_script(either, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    spreads = capsys.readouterr().out.partition("[")[2].strip("]\n").split()
    np.testing.assert_allclose(np.float64(spreads), np.geomspace(8, 0.01, 48)[:4], rtol=0.05)
