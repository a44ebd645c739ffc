"""The GradBench tool, spoken to as an eval would. The oracles are closed forms and finite differences."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

sys.path.append(str(Path(__file__).parents[2]))  # last, so that the installed irad is the one tested
from bench.gradbench.protocol import serve

long = pytest.mark.long
RANDOM = np.random.default_rng(0)


def converse(*messages):
    responses = io.StringIO()
    serve([json.dumps({"id": n, **m}, default=np.ndarray.tolist) for n, m in enumerate(messages)], responses)
    return [json.loads(line) for line in responses.getvalue().splitlines()]


def evaluate(module, function, **given):
    (response,) = converse({"kind": "evaluate", "module": module, "function": function, "input": given})
    assert response["success"], response["error"]
    return response["output"]


def differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([np.subtract(function(x + h), function(x - h)) / 2e-6 for h in steps]).T


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-7)


def test_a_conversation():
    start, defined, unknown, doubled, missing, repeated, analysis = converse(
        {"kind": "start"},
        {"kind": "define", "module": "hello"},
        {"kind": "define", "module": "protocol"},
        {"kind": "evaluate", "module": "hello", "function": "double", "input": 3},
        {"kind": "evaluate", "module": "hello", "function": "triple", "input": 3},
        {"kind": "evaluate", "module": "lse", "function": "gradient", "input": {"x": [1, 1], "min_runs": 3}},
        {"kind": "analysis", "of": 3, "valid": True},
    )
    assert (start, defined, analysis) == ({"id": 0, "tool": "irad"}, {"id": 1, "success": True}, {"id": 6})
    assert (unknown["success"], missing["success"], doubled["output"]) == (False, False, 6.0)
    close(repeated["output"], [0.5, 0.5])
    assert [timing["name"] for timing in repeated["timings"]] == ["warmup", "evaluate", "evaluate", "evaluate"]


@long
def test_llsq():
    x, t = RANDOM.normal(size=4), np.linspace(-1, 1, 10)
    powers = np.vander(t, 4, increasing=True)
    close(evaluate("llsq", "gradient", x=x, n=10), powers.T @ (powers @ x - np.sign(t)))


@long
def test_ode():
    x = RANDOM.uniform(1, 2, 3)
    close(evaluate("ode", "gradient", x=x, s=2), x.prod() / x * 2**3 / 6)


@long
def test_det():
    a = RANDOM.normal(size=(4, 4))
    close(evaluate("det", "gradient", A=a.ravel(), ell=4), np.linalg.det(a) * np.linalg.inv(a).T.ravel())


@long
def test_gmm():
    shapes = {"alpha": 3, "mu": (3, 2), "q": (3, 2), "l": (3, 1), "x": (5, 2)}
    given = {name: RANDOM.normal(size=shape) / 2 for name, shape in shapes.items()}
    given |= {"d": 2, "k": 3, "n": 5, "m": 1, "gamma": 1.5}

    def log_posterior(q):
        factors = [np.diag(np.exp(logs)) + np.diag(below, -1) for logs, below in zip(q, given["l"], strict=True)]
        precisions = [factor.T @ factor for factor in factors]
        parts = zip(special.softmax(given["alpha"]), given["mu"], np.linalg.inv(precisions), strict=True)
        density = sum(share * stats.multivariate_normal(mean, cov).pdf(given["x"]) for share, mean, cov in parts)
        return np.log(density).sum() + sum(map(stats.wishart(4, np.eye(2) / 1.5**2).logpdf, precisions))

    close(evaluate("gmm", "objective", **given), log_posterior(given["q"]))
    close(np.ravel(evaluate("gmm", "jacobian", **given)["q"]), differences(log_posterior, given["q"]))


@long
def test_lstm():
    shapes = {"main_params": (4, 12), "extra_params": (3, 3), "state": (4, 3), "sequence": (5, 3)}
    given = {name: RANDOM.random(shape) for name, shape in shapes.items()}
    slopes = differences(lambda p: evaluate("lstm", "objective", **given | {"extra_params": p}), given["extra_params"])
    close(evaluate("lstm", "jacobian", **given)[-9:], slopes)


@long
def test_ba():
    def message(v):
        return {"n": 2, "m": 3, "p": 20, "cam": v[:11], "x": v[11:14], "w": v[14], "feat": [0.3, 0.4]}

    point = np.append(RANDOM.uniform(0.1, 0.5, 13), [3.0, 0.7])
    slopes = differences(lambda v: evaluate("ba", "objective", **message(v))["reproj_error"]["elements"], point)
    close(evaluate("ba", "jacobian", **message(point))["vals"], np.append(slopes, -1.4))


@long
@pytest.mark.parametrize("us", [np.empty(0), np.array([[0.2, 0.3], [0.6, 0.1]])], ids=["vertices", "triangles"])
def test_ht(us):
    model = {"parents": np.arange(22) - 1, "triangles": [[0, 1, 2], [1, 2, 3]], "is_mirrored": True}
    model |= {name: np.eye(4) + RANDOM.random((22, 4, 4)) / 20 for name in ("base_relatives", "inverse_base_absolutes")}
    model |= {"base_positions": RANDOM.random((4, 4)), "weights": RANDOM.random((4, 22)) / 11}
    given = {"data": {"model": model, "correspondences": [1, 0], "points": RANDOM.random((2, 3))}, "us": us}
    theta = RANDOM.random(26)
    slopes = differences(lambda theta: evaluate("ht", "objective", theta=theta, **given), theta)
    close(np.array(evaluate("ht", "jacobian", theta=theta, **given))[:, -26:], slopes)


@long
def test_kmeans():
    points = [[0, 0], [1, 1], [8, 9], [10, 9], [9, 12]]
    close(evaluate("kmeans", "dir", points=points, centroids=[[0, 1], [9, 9]]), [[-0.5, 0.5], [0, -1]])


@long
def test_every_mix_of_modes_finds_the_same_optimum():
    modes = ("ff", "fr", "rf", "rr")
    controls = [evaluate("particle", mode, w=0) for mode in modes]
    assert controls[0] > 0.1
    close(controls, [controls[0]] * 4)
    assert np.abs([evaluate("saddle", mode, start=[1, 1]) for mode in modes]).max() < 1e-4
