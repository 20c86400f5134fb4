"""Small models for the tests."""

from pathlib import Path

import numpy as np

import doppio
from doppio import core

ROOT = Path(__file__).resolve().parents[2]


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def one_operator(op_type, inputs=("x",), **arguments):
    net = core.Net(op_type)
    net.AddExternalOutput(getattr(net, op_type)(list(inputs), "y", **arguments))
    return net


def predictor_of(op_type, inputs=("x",), weights=(), **arguments):
    return doppio.Predictor(one_operator(op_type, inputs, **arguments), weights=weights)


def dense(width=6, outputs=3):
    """Returns a net of one FC, its weights, and a reference."""
    weights = {"w": floats(outputs, width), "b": floats(outputs)}
    w, b = weights["w"].copy(), weights["b"].copy()
    return one_operator("FC", ["x", "w", "b"]), weights, lambda x: x @ w.T + b


def endless():
    """Returns a net that loops for as long as its input `go` is true."""
    body = core.Net("body")
    body.Relu("x", "x")
    net = core.Net("endless")
    net.ConstantFill([], "x", shape=[4], value=1.0)
    net.While(["go", "x"], ["x"], loop_net=body)
    net.AddExternalOutput("x")
    return net


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
