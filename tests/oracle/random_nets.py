"""Seeded random nets of the operators that Doppio's passes fold, fuse and move between layouts."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np
from workloads import Builder


class RandomNet(Builder):
    """Each layer reads one of the latest blobs, so nets branch, and may rejoin."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.random = random.Random(seed)
        self.shapes: dict[str, tuple[int, ...]] = {}
        rank = self.pick(2, 4, 4)
        shape = (self.pick(1, 1, 2, 5), self.pick(1, 3, 8, 16, 20, 33), *self.sizes(rank - 2))
        self.shapes[self.input(self.floats(*shape))] = shape
        for _ in range(self.random.randint(2, 12)):
            x = self.pick(*[*self.shapes][-2:])
            layers = [self.activation, self.scale, self.join, self.rejoin]
            if len(self.shapes[x]) == 4:
                layers += [self.conv, self.conv, self.conv, self.batch_norm, self.pool, self.move]
            else:
                layers += [self.dense, self.dense, self.normalize, self.lookup]
            self.pick(*layers, self.dense)(x, *self.shapes[x])
        *inner, last = [*self.shapes][1:]
        self.outputs = [last, *self.random.sample(inner, min(len(inner), self.pick(0, 0, 1, 2)))]

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def sizes(self, count: int) -> list[int]:
        return [self.random.randint(3, 20) for _ in range(count)]

    def add(self, shape: tuple[int, ...], kind: str, *inputs: str, **args: Any) -> str:
        y = self.op(kind, *inputs, **args)
        self.shapes[y] = shape
        return y

    def param(self, *shape: int, fan_in: int = 1) -> str:
        return self.weight(self.floats(*shape, scale=fan_in**-0.5))

    def activation(self, x: str, *shape: int) -> None:
        kind = self.pick("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "PRelu", "Abs")
        slopes = [self.param(shape[1])] if kind == "PRelu" else []
        args = {"Clip": {"min": -0.5, "max": 1.5}, "LeakyRelu": {"alpha": 0.1}}.get(kind, {})
        self.add(shape, kind, x, *slopes, **args)

    def scale(self, x: str, *shape: int) -> None:
        self.add(
            shape, self.pick("Mul", "Add", "Sub"), x, self.param(shape[1]), broadcast=1, axis=1
        )

    def rejoin(self, x: str, *shape: int) -> None:
        other = self.pick(*(name for name, known in self.shapes.items() if known == shape))
        self.add(shape, self.pick("Sum", "Add", "Mul", "Max"), x, other)

    def join(self, x: str, n: int, c: int, *rest: int) -> None:
        other = self.pick(*(name for name, known in self.shapes.items() if known[2:] == rest))
        self.add((n, c + self.shapes[other][1], *rest), "Concat", x, other, axis=1)

    def conv(self, x: str, n: int, c: int, *image: int) -> None:
        group = self.pick(1, 1, 1, c, 2 - c % 2)
        m = c if group == c > 1 else group * self.pick(1, 4, 7, 16, 24)
        kernel, stride, dilation = self.pick(1, 3, 3, 5), self.pick(1, 1, 2), self.pick(1, 1, 1, 2)
        span = (kernel - 1) * dilation + 1
        pad = span // 2 if span > min(image) else self.pick(0, span // 2)
        weights = [self.param(m, c // group, kernel, kernel, fan_in=c // group * kernel**2)]
        weights += [self.param(m)] if self.pick(True, True, False) else []
        shape = (n, m, *((size + 2 * pad - span) // stride + 1 for size in image))
        window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation}
        self.add(shape, "Conv", x, *weights, group=group, **window)

    def batch_norm(self, x: str, *shape: int) -> None:
        variance = self.weight(self.rng.uniform(0.5, 2, shape[1]).astype(np.float32))
        scale_bias_mean = [self.param(shape[1]) for _ in range(3)]
        self.add(shape, "SpatialBN", x, *scale_bias_mean, variance, is_test=1)

    def pool(self, x: str, n: int, c: int, *image: int) -> None:
        kind, stride = self.pick("MaxPool", "AveragePool"), self.pick(0, 1, 2)
        if stride == 0:
            self.add((n, c, 1, 1), kind, x, global_pooling=1)
        else:
            shape = (n, c, *((size - 1) // stride + 1 for size in image))
            self.add(shape, kind, x, kernel=3, pad=1, stride=stride)

    def move(self, x: str, n: int, c: int, h: int, w: int) -> None:
        kind = self.pick("PadImage", "ResizeNearest", "ChannelShuffle", "Transpose")
        if kind == "PadImage":
            self.add((n, c, h + 2, w + 2), kind, x, pad=1, mode=self.pick("constant", "edge"))
        elif kind == "ResizeNearest" and h * w < 400:
            self.add((n, c, 2 * h, 2 * w), kind, x, height_scale=2.0, width_scale=2.0)
        elif kind == "ChannelShuffle":
            self.add((n, c, h, w), kind, x, group=2 - c % 2)
        else:
            self.add((n, c, w, h), "Transpose", x, axes=[0, 1, 3, 2])

    def dense(self, x: str, n: int, *rest: int) -> None:
        width = self.pick(1, 5, 16, 40)
        self.shapes[self.fc(x, math.prod(rest), width)] = (n, width)

    def normalize(self, x: str, *shape: int) -> None:
        self.add(shape, "Softmax", x)

    def lookup(self, x: str, n: int, width: int) -> None:
        bags = self.op("SparseLengthsSum", self.param(50, 8), *self.bags(50, n, self.pick(1, 4)))
        self.add((n, width + 8), "Concat", x, bags, axis=1)
