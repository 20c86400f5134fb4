"""Cases for the sequence family, with whole LSTM and GRU layers as Caffe2's cells build them."""

from __future__ import annotations

import numpy as np
from cases import Case, case, each
from graph import Graph, Op

UNITS, STEPS = 256, 50


def dense(g: Case, x: str, y: str, outputs: int, inputs: int) -> Op:
    w = g.weight(g.floats(outputs, inputs, scale=inputs**-0.5))
    return Op("FC", [x, w, g.weight(g.floats(outputs, scale=0.1))], [y], {"axis": 2})


def lstm_step(g: Case, units: int, lengths: str) -> list[Op]:
    return [
        dense(g, "h_prev", "gates", 4 * units, units),
        Op("Sum", ["gates", "x_t"], ["gates"], {}),
        Op("LSTMUnit", ["h_prev", "c_prev", "gates", lengths, "timestep"], ["h", "c"], {}),
    ]


def gru_step(g: Case, units: int, lengths: str) -> list[Op]:
    return [
        Op("Split", ["x_t"], ["x_r", "x_z", "x_n"], {"axis": 2}),
        dense(g, "h_prev", "r", units, units),
        dense(g, "h_prev", "z", units, units),
        Op("Sum", ["r", "x_r"], ["r"], {}),
        Op("Sigmoid", ["r"], ["reset"], {}),
        Op("Mul", ["reset", "h_prev"], ["kept"], {}),
        dense(g, "kept", "n", units, units),
        Op("Sum", ["z", "x_z"], ["z"], {}),
        Op("Sum", ["n", "x_n"], ["n"], {}),
        Op("Concat", ["r", "z", "n"], ["gates", "widths"], {"axis": 2}),
        Op("GRUUnit", ["h_prev", "gates", lengths, "timestep"], ["h"], {}),
    ]


@case(
    "RecurrentNetwork",
    "large",
    **{f"{cell}_batch_{n}": (cell, n) for cell in ("lstm", "gru") for n in (1, 32)},
)
def layer(g: Case, op: str, variant: tuple[str, int]) -> None:
    (cell, batch), units, steps = variant, g.about(UNITS), g.about(STEPS)
    states = ["h", "c"] if cell == "lstm" else ["h"]
    g.ops.append(dense(g, g.x(steps, batch, units), "projected", (len(states) + 2) * units, units))
    initial = [g.x(1, batch, units) for _ in states]
    lengths = g.input(np.full(batch, steps, np.int32))
    step = (lstm_step if cell == "lstm" else gru_step)(g, units, lengths)
    read = [name for part in step for name in part.inputs if name in g.weights]
    links = ["x_t", *(name for state in states for name in (f"{state}_prev", state))]
    declared = ["timestep", lengths, *read, "x_t", *(f"{state}_prev" for state in states)]
    text = Graph(step).prototxt() + "".join(f'external_input: "{name}"\n' for name in declared)
    args = {
        "step_net": {"net": text},
        "recurrent_states": [f"{state}_rows" for state in states],
        "initial_recurrent_state_ids": list(range(1, len(states) + 1)),
        "link_internal": links,
        "link_external": ["projected", *(f"{state}_rows" for state in states for _ in range(2))],
        "link_offset": [0, *[0, 1] * len(states)],
        "alias_src": ["h_rows"],
        "alias_dst": ["all"],
        "alias_offset": [1],
    }
    g.ops.append(Op(op, ["projected", *initial, *read, lengths], ["all", "scratch"], args))
    g.op("Alias", "all")


@case("InferenceLSTM", "large", batch_1=1, batch_32=32)
def pytorch_lstm(g: Case, op: str, batch: int) -> None:
    units = g.about(UNITS)
    weights = [g.weight(g.floats(4 * units, units, scale=units**-0.5)) for _ in range(2)]
    weights += [g.weight(g.floats(4 * units, scale=0.1)) for _ in range(2)]
    x, h, c = g.x(g.about(STEPS), batch, units), g.x(1, batch, units), g.x(1, batch, units)
    g.op(op, x, h, c, *weights, results=3, num_layers=1, has_biases=1)


@case("ONNXWhile", "small", turns_100=100)
def counted_loop(g: Case, op: str, turns: int) -> None:
    body = Graph([Op("Copy", ["go"], ["again"], {}), Op("Abs", ["v"], ["next"], {})])
    body.outputs = ["again", "next"]
    text = body.prototxt() + 'external_input: ["i", "go", "v"]'
    trips, condition = g.input(np.array(turns)), g.input(np.array(True))
    g.op(op, trips, condition, g.x(g.count), body={"net": text}, has_trip_count=1)


@case("LSTMUnit GRUUnit")
def unit(g: Case, op: str, _: None) -> None:
    batch, units = g.matrix()
    states = [g.x(1, batch, units) for _ in range(2 if op == "LSTMUnit" else 1)]
    gates = g.x(1, batch, (len(states) + 2) * units)
    lengths, step = g.input(np.full(batch, 9, np.int32)), g.input(np.array([3], np.int32))
    g.op(op, *states, gates, lengths, step, results=len(states))


@case("Glu")
def glu(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix()
    g.op(op, g.x(rows, width // 2 * 2))


@case("PackSegments PackRNNSequence")
def pack(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(32)
    inputs = [g.x(rows, width), g.input(g.lengths(rows, 10))]
    g.op(op, *(inputs if op == "PackRNNSequence" else inputs[::-1]))


@case("UnpackSegments UnpackRNNSequence ReversePackedSegs VariableLengthSequencePadding")
def padded_batch(g: Case, op: str, _: None) -> None:
    batch, steps, width = g.cube()
    lengths = g.input(g.rng.integers(1, steps + 1, batch, np.int32))
    if op == "UnpackSegments":
        g.op(op, lengths, g.x(batch, steps, width))
    elif op == "VariableLengthSequencePadding":
        x = g.op("Relu", g.x(steps, batch, width))
        g.ops.append(Op(op, [x, lengths], [x], {}))
    else:
        g.op(op, g.x(steps, batch, width), lengths)


@case("AddPadding RemovePadding GatherPadding")
def padding(g: Case, op: str, _: None) -> None:
    rows, width = g.matrix(32)
    lengths = g.lengths(rows, 10) + 2
    g.op(op, g.x(int(lengths.sum()), width), g.input(lengths))


@case("SequenceMask", **each("sequence upper"))
def mask(g: Case, op: str, mode: str) -> None:
    rows, width = g.matrix()
    lengths = [g.input(g.rng.integers(0, width, rows, np.int32))] if mode == "sequence" else []
    g.op(op, g.x(rows, width), *lengths, mode=mode, fill_val=-1e4)


@case("SinusoidPositionEncoding")
def positions(g: Case, op: str, _: None) -> None:
    rows = max(1, g.count // 400)
    g.op(op, g.input(np.repeat(np.arange(1, rows + 1, dtype=np.int32) % 200 + 1, 4).reshape(-1, 4)))


@case("CTCGreedyDecoder")
def greedy(g: Case, op: str, _: None) -> None:
    g.op(op, g.x(*g.cube()), results=2)


@case("CTCBeamSearchDecoder", "small")
def beam_search(g: Case, op: str, _: None) -> None:
    scores = np.exp(3 * g.floats(*g.cube()))
    g.op(op, g.input(scores / scores.sum(2, keepdims=True)), results=3)


@case("ViterbiPath SwapBestPath")
def tagging(g: Case, op: str, _: None) -> None:
    steps, tags = g.matrix(32)
    path = g.rng.integers(0, tags, steps, np.int32)
    g.op(op, g.x(steps, tags), g.x(tags, tags) if op == "ViterbiPath" else g.input(path))
