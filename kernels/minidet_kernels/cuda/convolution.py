"""Convolution's three passes: picks a kernel and a grid for the products that `geometry` describes."""

import math
from collections.abc import Sequence
from functools import lru_cache

from ..interface import Array, Backend, Moments, Shape, Window
from ..maths import Value
from .depthwise import ROWS, depthwise_kernel
from .dialect import BLOCKS, THREADS
from .geometry import Geometry, transposed
from .launching import Launch
from .matrices import Product
from .nests import divisor
from .reducing import in_parts, joined
from .tiles import DEPTH, ROUNDED_TILES, TILES, Tile, tile_kernel

LEAST_DEPTH = 16 * DEPTH  # of a part: less would not pay for adding the parts up
MOST_DEPTH = 1 << 14  # more would lose accuracy in float32
SWAP = (1, 0, 2, 3)  # a depthwise weight is used as (1, C, kH, kW), so that its channels are neighbours too


def _cost(tile: Tile, rows: int, columns: int) -> float:
    """The padded area, dearer where a product takes more reads of memory, or where there are too few blocks."""
    blocks = max(-(-rows // tile.rows) * -(-columns // tile.columns), BLOCKS // 32, 1)
    reads = (1 + 4 / tile.own_rows + 4 / tile.own_columns) * (1 + 16 / tile.rows)
    return blocks * tile.rows * tile.columns * reads


class Pass:
    """The launches of one pass. Their results, of `shape`, are added up if they were made in several parts."""

    def __init__(
        self,
        backend: Backend,
        geometry: Geometry,
        which: str,
        rounded: bool,
        has_bias: bool = False,
        wants_moments: bool = False,
    ) -> None:
        (inputs, outputs), groups, sides = geometry.channels, geometry.groups, geometry.x_shape[2:]
        if which == "forward":
            self.shape, products = geometry.y_shape, [(geometry.windows(), geometry.weights(), geometry.outputs())]
        elif which == "input":
            self.shape, products, sides = geometry.x_shape, list(geometry.phases()), geometry.y_shape[2:]
        else:
            self.shape = (1, groups, *geometry.window.size) if geometry.depthwise else geometry.weight_shape
            a, b, c = map(transposed, (geometry.windows(), geometry.outputs(), geometry.weights()))
            products = [(a, b, c)]
        rows, columns = products[0][2].rows.total, products[0][2].columns.total
        depth = max(a.columns.total for a, _, _ in products)

        if geometry.depthwise:
            lanes = 1 if groups % 4 else 4
            kernel, tile, groups = depthwise_kernel(lanes), Tile(ROWS, 1, ROWS, 1), groups // lanes
            wanted, least = BLOCKS * THREADS // 2, 2 * DEPTH
        else:
            lanes = 1 if inputs % 4 or (outputs % 4 and which != "forward") else 4
            tiles = ROUNDED_TILES if rounded and backend.has_bfloat16 and lanes == 4 else TILES[lanes]
            tile = min(tiles, key=lambda tile: _cost(tile, rows * -(-depth // MOST_DEPTH), columns))
            kernel = tile_kernel(tile, lanes, a_along_depth=which != "weight", b_along_depth=which == "forward")
            wanted, least = BLOCKS // (2 if which == "weight" else 8), LEAST_DEPTH
        self.row_blocks, column_blocks = -(-rows // tile.rows), -(-columns // tile.columns)
        blocks = max(self.row_blocks * column_blocks * groups, 1)
        parts = max(min(wanted // blocks, depth // least), -(-depth // MOST_DEPTH), 1)
        part_depth = max(1, -(-depth // (parts * tile.depth))) * tile.depth
        self.parts = max(1, -(-depth // part_depth))
        self.has_moments = wants_moments and self.parts == 1 and not geometry.depthwise

        self.launches = []
        for a, b, c in products:
            counts = -(-c.rows.total // tile.rows), column_blocks, groups
            flags = has_bias, self.has_moments, which != "weight" and columns % 4 == 0
            plan = Product._make(
                [a, b, c, *sides, *map(divisor, counts), self.parts, part_depth, math.prod(self.shape), *flags]
            )
            count = math.prod(counts) * self.parts
            grid = (-(-count // THREADS), THREADS) if geometry.depthwise else (count, tile.threads)
            self.launches.append(Launch(kernel, plan, *grid))

    def __call__(self, a: Array, b: Array, bias: Array | None = None, by_block: Sequence[Array] = ()) -> Array:
        result = in_parts(a.backend, self.shape, self.parts)
        for launch in self.launches:  # an operand that is not used still needs an address
            launch([a, b, bias or b], [result, *(by_block or [result] * 3)])
        return joined("sum", [result], self.shape)[0] if self.parts > 1 else result


plan_pass = lru_cache(maxsize=4096)(Pass)


def _as_used(weight: Array, geometry: Geometry) -> Array:
    return weight.backend.permute(weight, SWAP) if geometry.depthwise else weight


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    moments: bool = False,
    rounded: bool = False,
) -> tuple[Array, Moments | None]:
    geometry, backend = Geometry(x.shape, weight.shape, window, groups), x.backend
    forward = plan_pass(backend, geometry, "forward", rounded, bias is not None, moments)
    if not forward.has_moments:
        return forward(x, _as_used(weight, geometry), bias), None
    channels, share = weight.shape[0], weight.shape[0] / max(math.prod(forward.shape), 1)
    means, variances, counts = (backend.empty((forward.row_blocks, n), "float32") for n in (channels, channels, 1))
    y = forward(x, weight, bias, (means, variances, counts))
    (mean,) = backend.reduce("sum", _weighted, means, counts, share, axes=(0,))
    (variance,) = backend.reduce("sum", _spread, variances, means, mean, counts, share, axes=(0,))
    return y, Moments(mean, variance)


def _weighted(value: Value, count: Value, share: Value) -> Value:
    return value * (count * share)


def _spread(variance: Value, block_mean: Value, mean: Value, count: Value, share: Value) -> Value:
    """A block's variance about the mean of them all."""
    return _weighted(variance + (block_mean - mean) ** 2, count, share)


def conv2d_input_grad(
    grad: Array, weight: Array, x_shape: Shape, window: Window, groups: int, rounded: bool = False
) -> Array:
    geometry = Geometry(x_shape, weight.shape, window, groups)
    return plan_pass(grad.backend, geometry, "input", rounded)(grad, _as_used(weight, geometry))


def conv2d_weight_grad(grad: Array, x: Array, window: Window, groups: int, rounded: bool = False) -> Array:
    geometry = Geometry(x.shape, (grad.shape[1], x.shape[1] // groups, *window.size), window, groups)
    product = plan_pass(grad.backend, geometry, "weight", rounded)
    return _as_used(product(x, grad), geometry)  # the swap is its own inverse
