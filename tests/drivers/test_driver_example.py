import runpy
from pathlib import Path

import numpy as np


def test_the_simulation_is_fitted_unchanged():
    example = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "fit_simulation.py"))
    truth, found = example["main"](size=12)
    np.testing.assert_allclose(found, truth, rtol=1e-3)
