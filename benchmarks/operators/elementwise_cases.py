"""Cases for the elementwise, clamp and fill families."""

from __future__ import annotations

from typing import Any

import numpy as np
from cases import LAYOUTS, Case, case, each

NUMBERS = each("float32 float64 int32 int64")
BITS = each("int32 int64 bool")


@case("Abs Atan Cbrt Ceil Cos Cosh Elu Erf Exp FloatToHalf Floor Gelu HardSigmoid", float32="f4")
@case("IsNaN LeakyRelu Mish NanCheck Reciprocal Relu ReluN Selu Sigmoid Sin Sinh", float32="f4")
@case("Softplus Softsign Sqr Swish Tan Tanh ThresholdedRelu", float32="f4")
@case("Cube Negative Sign", **NUMBERS)
@case("HalfToFloat", float16="f2")
@case("Not", bool="bool")
def unary(g: Case, op: str, dtype: str) -> None:
    g.op(op, g.x(g.count, dtype=dtype))


@case("Acos Asin Log Log1p Logit Rsqrt Sqrt", float32="f4")
@case("Sqrt", float64="f8")
def unary_of_fractions(g: Case, op: str, dtype: str) -> None:
    g.op(op, g.input(g.uniform(0.01, 0.99, g.count).astype(dtype)))


@case("Gelu", fast=("f4", {"fast_gelu": 1}))
@case("Scale", float32=("f4", {"scale": 1.5}))
@case("Mod", int32=("i4", {"divisor": 7}), int64=("i8", {"divisor": 7}))
@case("Clip", float32=("f4", {"min": -1.0, "max": 1.0}))
@case("Clamp", **{t: (t, {"min": 1, "max": 2}) for t in [*NUMBERS, "float16", "uint8", "quint8"]})
@case("HardTanh", **{t: (t, {"min_val": -1.0, "max_val": 1.0}) for t in ("float32", "quint8")})
def unary_with_arguments(g: Case, op: str, variant: tuple[str, dict[str, Any]]) -> None:
    g.op(op, g.x(g.count, dtype=variant[0]), **variant[1])


TYPE_NUMBERS = {"float32": 1, "int32": 2, "bool": 5, "uint8": 6, "int64": 10, "float64": 13}
CASTS = [(a, b) for a in TYPE_NUMBERS for b in TYPE_NUMBERS if a != b and "float32" in (a, b)]
CASTS += [("int32", "int64"), ("int64", "int32"), ("int16", "float32"), ("bool", "int64")]


@case("Cast", **{f"{a}_to_{b}": (a, b) for a, b in CASTS})
def cast(g: Case, op: str, types: tuple[str, str]) -> None:
    x = g.uniform(0, 100, g.count).astype(types[0])
    g.op(op, g.input(x), to=TYPE_NUMBERS[types[1]])


@case("Add Sub Mul Div LT", **NUMBERS)
@case("GE GT LE Max Min Mean", float32="f4")
@case("EQ NE BitwiseAnd", **BITS)
@case("BitwiseOr BitwiseXor", int32="i4")
@case("And Or Xor", bool="bool")
@case("Sum", float32="f4", int32="i4")
def binary(g: Case, op: str, dtype: str) -> None:
    g.op(op, g.x(g.count, dtype=dtype), g.x(g.count, dtype=dtype))


@case("Add Div GT", **each("scalar row column middle_axis outer rows_of_3 column_of_3"))
def broadcast(g: Case, op: str, kind: str) -> None:
    rows, width = g.matrix(3 if kind.endswith("of_3") else 67)
    cube = g.cube()
    shapes: dict[str, tuple[tuple[int, ...], ...]] = {
        "scalar": ((rows, width), (1,)),
        "row": ((rows, width), (width,)),
        "rows_of_3": ((rows, width), (width,)),
        "column": ((rows, width), (rows, 1)),
        "column_of_3": ((rows, width), (rows, 1)),
        "middle_axis": (cube, (cube[0], 1, cube[2])),
        "outer": ((rows, 1), (1, width)),
    }
    g.op(op, *(g.x(*shape) for shape in shapes[kind]))


@case("Sum Max Mean WeightedSum", five_inputs=5)
def many_inputs(g: Case, op: str, count: int) -> None:
    sizes = [g.count // 2, 1] if op == "WeightedSum" else [g.count // 2]
    g.op(op, *(g.x(size) for size in sizes * count))


@case("Pow", square=2.0, fraction=1.7, tensor=None)
def power(g: Case, op: str, exponent: float | None) -> None:
    x = g.input(g.uniform(0.1, 3, g.count))
    if exponent is None:
        g.op(op, x, g.x(g.count))
    else:
        g.op(op, x, exponent=exponent)


@case("PRelu", **LAYOUTS)
def prelu(g: Case, op: str, layout: tuple[str, int]) -> None:
    g.op(op, g.x(*g.image(*layout)), g.weight(g.floats(layout[1])), order=layout[0])


@case("Where", **each("float32 int64"))
def where(g: Case, op: str, dtype: str) -> None:
    g.op(op, *(g.x(g.count, dtype=t) for t in ("bool", dtype, dtype)))


@case("Conditional", odd=67, rows_of_3=3)
def conditional(g: Case, op: str, width: int) -> None:
    shape = g.matrix(width)
    g.op(op, g.x(shape[0], dtype="bool"), g.x(*shape), g.x(*shape))


@case("BatchBoxCox", **each("float32 float64"))
def box_cox(g: Case, op: str, dtype: str) -> None:
    rows, width = g.matrix(67)
    lambdas = (g.weight(g.uniform(0.1, 1, width).astype(dtype)) for _ in range(2))
    g.op(op, g.input(g.uniform(0, 5, rows // 4, width).astype(dtype)), *lambdas)


@case("EnforceFinite")
def enforce_finite(g: Case, op: str, _: None) -> None:
    x = g.x(g.count)
    g.op(op, x, results=0)
    g.op("Size", x)


@case("ConstantFill", float32={"value": 1.5}, int64={"value": 7, "dtype": 10})
@case("GaussianFill MSRAFill UniformFill XavierFill", plain={})
@case("UniformIntFill", plain={"min": 0, "max": 999})
def fill(g: Case, op: str, args: dict[str, Any]) -> None:
    """The shape comes from an input, since a Predictor would run a fill without one only once."""
    g.op(op, g.x(*g.matrix(), dtype="uint8"), **args)


@case("Range", **each("float32 int64"))
def arange(g: Case, op: str, dtype: str) -> None:
    g.op(op, g.input(np.array(g.count, dtype)))
