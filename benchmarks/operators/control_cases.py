"""Cases for the control family. None has an input to scale, so all are small."""

from __future__ import annotations

import numpy as np
from cases import Case, case
from graph import Op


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
