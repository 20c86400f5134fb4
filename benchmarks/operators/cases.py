"""How a timed case is declared, and the tensors that cases are made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from workloads import Builder

# Elements in the main input: as floats, they fit the first-level cache, or overflow the second.
SIZES = {"small": 1 << 12, "large": 1 << 20}
# A matrix's width. With 0, it has one row.
WIDTHS: dict[str, Any] = {"wide": 256, "odd": 67, "rows_of_3": 3, "one_row": 0}
# An Int8 operator's output quantization, where it is that of a random input.
KEPT: dict[str, Any] = {"Y_scale": 0.02, "Y_zero_point": 128}
# An image's layout and channels.
LAYOUTS: dict[str, Any] = {"nchw": ("NCHW", 32), "nhwc": ("NHWC", 32), "nhwc_3": ("NHWC", 3)}


class Case(Builder):
    def __init__(self, seed: int, size: str) -> None:
        super().__init__(seed)
        self.large = size == "large"
        self.count = self.about(SIZES[size])

    def array(self, dtype: str, *shape: int) -> np.ndarray:
        """Values of both signs where the type has them. No integer is 0, so any can divide."""
        kind = np.dtype(dtype).kind
        if kind == "f":
            return self.floats(*shape).astype(dtype)
        if kind == "b":
            return self.rng.integers(0, 2, shape, np.uint8).astype(bool)
        return self.rng.integers(-50 * (kind == "i"), 50, shape).astype(dtype) * 2 + 1

    def x(self, *shape: int, dtype: str = "float32") -> str:
        """A random input. The type `quint8` is quantized."""
        return self.input(self.bytes(*shape) if dtype == "quint8" else self.array(dtype, *shape))

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return low + (high - low) * self.rng.random(shape, np.float32)

    def matrix(self, width: int = 256) -> tuple[int, int]:
        """The shape of about `count` elements. Narrow rows keep their width on every seed."""
        width = self.about(width) if width > 8 else width or self.count
        return max(1, self.count // width), width

    def cube(self) -> tuple[int, int, int]:
        middle, inner = self.about(32 if self.large else 8), self.about(49)
        return self.count // (middle * inner), middle, inner

    def image(self, order: str, channels: int, shrink: int = 1) -> tuple[int, ...]:
        """The shape of one square image, of about `count / shrink` elements."""
        side = max(4, round((self.count / shrink / channels) ** 0.5))
        return (1, channels, side, side) if order == "NCHW" else (1, side, side, channels)

    def lengths(self, total: int, mean: int) -> np.ndarray:
        """The uneven lengths of segments that cover `total` items."""
        cuts = np.sort(self.rng.integers(0, total + 1, max(0, total // mean - 1)))
        return np.diff(cuts, prepend=0, append=total).astype(np.int32)


Build = Callable[[Case, str, Any], object]


class Recipe(NamedTuple):
    operator: str
    variant: str
    size: str
    build: Build
    value: Any


RECIPES: list[Recipe] = []


def case(
    operators: str, sizes: str = "small large", /, **variants: Any
) -> Callable[[Build], Build]:
    """Declares a row for each operator, variant and size: `build(graph, operator, value)`."""

    def declare(build: Build) -> Build:
        RECIPES.extend(
            Recipe(operator, variant, size, build, value)
            for operator in operators.split()
            for variant, value in (variants or {"plain": None}).items()
            for size in sizes.split()
        )
        return build

    return declare


def each(words: str) -> dict[str, Any]:
    """Variants whose values are their names."""
    return {word: word for word in words.split()}
