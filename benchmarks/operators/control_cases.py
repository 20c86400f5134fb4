"""Cases for the control family. None has an input to scale, so all are small."""

from __future__ import annotations

import numpy as np
from cases import Case, case
from graph import Graph, Op


def net(*ops: Op) -> dict[str, str]:
    return {"net": Graph(list(ops)).prototxt()}


@case("If", "small")
def branch(g: Case, op: str, _: None) -> None:
    condition, x = g.input(np.array(True)), g.x(g.count)
    then_net, else_net = (net(Op(kind, [x], ["t0"], {})) for kind in ("Relu", "Abs"))
    g.op(op, condition, x, then_net=then_net, else_net=else_net)


@case("While", "small", turns_100=100)
def loop(g: Case, op: str, turns: int) -> None:
    one, limit = (g.input(np.array([value], np.int32)) for value in (1, turns))
    count = g.op("Add", one, one)
    condition = g.op("LT", count, limit)
    body = net(Op("Add", [count, one], [count], {}), Op("LT", [count, limit], [condition], {}))
    g.op(op, condition, results=0, loop_net=body)
    g.op("Copy", count)


@case("Do", "small")
def scoped_net(g: Case, op: str, _: None) -> None:
    x, scope = g.x(g.count), g.op("CreateScope")
    body = net(Op("Relu", ["x"], ["y"], {}))
    y = g.op(op, x, scope, net=body, inner_blobs=["x", "y"], outer_blobs_idx=[0, 1])
    g.ops[-1].outputs.append(scope)
    g.op("Copy", y)


@case("HasScope", "small")
def has_scope(g: Case, op: str, _: None) -> None:
    g.op(op, g.op("CreateScope"))


@case("CheckCounterDone CountDown CountUp ResetCounter RetrieveCount", "small")
def counter(g: Case, op: str, _: None) -> None:
    g.op(op, g.op("CreateCounter", init_count=5))


@case("Iter AtomicIter", "small")
def iteration(g: Case, op: str, _: None) -> None:
    mutex = [g.op("CreateMutex")] if op == "AtomicIter" else []
    count = g.op("Copy", g.input(np.array([5], np.int64)))
    g.ops.append(Op(op, [*mutex, count], [count], {}))


@case("Assert", "small")
def assertion(g: Case, op: str, _: None) -> None:
    x = g.input(np.ones(g.count, bool))
    g.op(op, x, results=0)
    g.op("Size", x)
