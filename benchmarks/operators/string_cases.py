"""Cases for strings and indexes. Files of tensors hold no strings, so StringJoin makes them."""

from __future__ import annotations

from cases import Case, case
from graph import Op

PATTERNS = {"StringStartsWith": "prefix", "StringEndsWith": "suffix", "StringEquals": "text"}


def words(g: Case) -> str:
    return g.op("StringJoin", g.x(g.count // 2, 2, dtype="int32"))


@case("StringStartsWith StringEndsWith StringEquals", "small")
def match(g: Case, op: str, _: None) -> None:
    g.op(op, words(g))
    g.ops[-1].args[PATTERNS[op]] = "1,"


@case("StringPrefix StringSuffix", "small")
def cut(g: Case, op: str, _: None) -> None:
    g.op("StringEquals", g.op(op, words(g), length=2), text="1,")


@case("StringJoin", "small", floats="float32", integers="int64")
def join(g: Case, op: str, dtype: str) -> None:
    g.op("StringStartsWith", g.op(op, g.x(*g.matrix(16), dtype=dtype)), prefix="-")


@case("IndexGet", "small", integers="Long", strings="String")
def lookup(g: Case, op: str, kind: str) -> None:
    keys = words(g) if kind == "String" else g.input(g.rng.integers(0, 1000, g.count))
    g.op(op, g.op(f"{kind}IndexCreate"), keys)


@case("IndexLoad IndexFreeze IndexSize IndexStore", "small")
def load(g: Case, op: str, _: None) -> None:
    index = g.op("LongIndexCreate")
    g.ops.append(Op("IndexLoad", [index, g.input(g.rng.permutation(g.count) * 7)], [index], {}))
    if op == "IndexFreeze":
        g.ops.append(Op(op, [index], [index], {}))
    g.op("IndexStore" if op == "IndexStore" else "IndexSize", index)
