"""Wherever stock Keras runs cuDNN on TensorFlow, this build runs it as often.

The GPU is simulated. TensorFlow's tracing, Grappler and runtime are real.
"""

import json

import numpy as np
import pytest

from integration_tests import warm
from integration_tests.checkouts import ROOT
from integration_tests.checkouts import unpack_release


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """Maps each route to what stock Keras and this build did on it."""
    directory = tmp_path_factory.mktemp("routes")
    unpack_release(directory / "stock")
    found = []
    for name, path in (("stock", directory / "stock"), ("build", "")):
        out = directory / f"{name}.json"
        warm.python(
            *(ROOT / "integration_tests/oracle/tensorflow_routes.py", out),
            backend="tensorflow",
            cwd=directory,
            env={"PYTHONPATH": path},
        )
        found.append(json.loads(out.read_text()))
        assert found[-1].pop("is_patched") == (name == "build")
    return {name: [each[name] for each in found] for name in found[0]}


def test_the_kernel_runs_as_often_in_each_pass(routes):
    stock, build = (
        {name: pair[i]["runs"] for name, pair in routes.items()} for i in (0, 1)
    )
    assert build == stock
    assert [name for name, runs in build.items() if not runs[0]] == ["XLA"]


def test_the_results_are_stocks(routes):
    for name, (stock, build) in routes.items():
        expected = (routes["eager"][0] if name == "XLA" else stock)["result"]
        np.testing.assert_allclose(
            build["result"], expected, atol=1e-5, equal_nan=False, err_msg=name
        )
