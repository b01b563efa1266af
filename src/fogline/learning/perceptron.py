"""A multilayer perceptron with rectified units, made for inputs that are mostly zero.

The first layer, by far the largest, is a sum of the few weight rows whose input is not zero.
It needs no BLAS, whose threads would make results differ from run to run.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.lanes import LONG, NARROW, block, long_block, padded, prefetch
from fogline.compiled.structs import Ints, Row, Rows, ShortGrid, SingleGrid, Singles, Struct, rows

GROUP = 4  # rows of a product that are summed at once, which keeps the multipliers busy
ZERO, ONE = np.float32(0), np.float32(1)


class Sparse(Struct):
    """Rows of which only the entries that are not zero are kept."""

    count: Ints
    index: ShortGrid
    value: SingleGrid


def new_sparse(height: int, width: int) -> Sparse:
    return Sparse(
        count=np.zeros(height, np.int64),
        index=np.zeros((height, width + 1), np.uint16),
        value=np.zeros((height, width + 1), np.float32),
    )


class Layer(Row):
    inputs: int  # after them comes one more, always 1, whose weights are the biases
    outputs: int
    stride: int  # the outputs and that 1, padded to whole blocks
    start: int  # of its weights, a row for each input
    units: int  # where its outputs start, a row for each sample


class Perceptron(Struct):
    layers: Rows[Layer]
    weights: Singles
    samples: Ints  # the rows of the inputs that `forward` is to take
    units: Singles  # what it found


def new_perceptron(widths: Sequence[int], batch: int, rng: np.random.Generator) -> Perceptron:
    """Hidden layers start at random. The last starts at zero, so it prefers no action."""
    inputs, outputs = np.array(list(pairwise(widths))).T
    strides = _round_up(outputs + 1, np.array([LONG] + [NARROW] * (len(outputs) - 1)))
    sizes, spaces = _round_up(inputs + 1, GROUP) * strides, _round_up(batch, GROUP) * strides
    starts = {"start": np.cumsum(sizes) - sizes, "units": np.cumsum(spaces) - spaces}
    net = Perceptron(
        layers=rows(Layer, len(sizes), inputs=inputs, outputs=outputs, stride=strides, **starts),
        weights=padded(np.zeros(sizes.sum(), np.float32)),
        samples=np.zeros(batch, np.int64),
        units=padded(np.zeros(spaces.sum(), np.float32)),
    )
    for matrix in matrices(net)[:-1]:
        matrix[:-1] = rng.uniform(-1, 1, matrix[:-1].shape) / np.sqrt(len(matrix) - 1)
        matrix[-1] = 0.1  # so that no unit starts dead
    return net


def matrices(net: Perceptron) -> list[SingleGrid]:
    """A view of each layer's weights: a row for each input, then the biases."""
    views = []
    for layer in (net.layers[number] for number in range(len(net.layers))):
        whole = net.weights[layer.start :][: (layer.inputs + 1) * layer.stride]
        views.append(whole.reshape(-1, layer.stride)[:, : layer.outputs])
    return views


def _round_up(count: Any, multiple: Any) -> Any:
    return count + -count % multiple


@helper
def store_input(given: Sparse, row: int, dense: Singles) -> None:
    """Keep an input's entries that are not zero, and the 1 that follows them."""
    index, value, count = given.index[row], given.value[row], np.uint64(0)
    for place in range(len(dense)):
        if dense[place] != 0:
            index[count], value[count] = place, dense[place]
            count += np.uint64(1)
    index[count], value[count], given.count[row] = len(dense), ONE, count + np.uint64(1)


@helper
def prefetch_input(given: Sparse, row: int) -> None:
    for entry in range(0, min(given.index.shape[1], 48), 16):
        prefetch(given.index[row], entry)
        prefetch(given.value[row], entry)


@helper
def outputs(net: Perceptron, sample: int) -> Singles:
    last = net.layers[len(net.layers) - 1]
    return net.units[last.units + sample * last.stride :]


@routine
def forward(net: Perceptron, weights: Singles, given: Sparse, count: int, whole: bool) -> None:
    """Run the first `count` samples through the hidden layers and, if `whole`, the last."""
    units, first, last = net.units, net.layers[0], len(net.layers) - 1
    for sample in range(count):
        for lane in range(0, first.stride, LONG):
            sums = sparse_sum(given, net.samples[sample], weights, first.start + lane, first.stride)
            units[long_block(first.units + sample * first.stride + lane)] = max(sums, ZERO)
    for number in range(1, last + whole):
        below, layer = net.layers[number - 1], net.layers[number]
        floor = ZERO if number < last else np.float32(-np.inf)
        for sample in range(count):
            units[below.units + sample * below.stride + below.outputs] = ONE
        for sample in range(0, count, GROUP):
            left = (below.units + sample * below.stride, below.stride, 1)
            for lane in range(0, layer.stride, NARROW):
                right = (layer.start + lane, layer.stride)
                at = layer.units + sample * layer.stride + lane
                for sums in products(units, left, weights, right, layer.inputs + 1):
                    units[block(at)] = max(sums, floor)
                    at += layer.stride


@helper
def sparse_sum(factors: Sparse, row: int, matrix: Singles, start: int, stride: int) -> Any:
    """A long block of the product of a sparse row and a matrix."""
    sums = matrix[long_block(start)] * ZERO
    for entry in range(factors.count[row]):
        lanes = matrix[long_block(start + factors.index[row, entry] * stride)]
        sums = sums + lanes * factors.value[row, entry]
    return sums


@helper
def products(
    a: Singles, left: tuple[int, int, int], b: Singles, right: tuple[int, int], terms: int
) -> tuple[Any, ...]:
    """A block from each of GROUP rows of the product of two matrices.

    `left` is where the first starts in `a`, and its steps from row to row and from term to term.
    `right` is where the second starts in `b`, and its step from term to term.
    """
    (here, down, across), (there, stride) = left, right
    first = second = third = fourth = b[block(there)] * ZERO
    for _ in range(terms):
        lanes = b[block(there)]
        first, second = first + lanes * a[here], second + lanes * a[here + down]
        third, fourth = third + lanes * a[here + 2 * down], fourth + lanes * a[here + 3 * down]
        here, there = here + across, there + stride
    return first, second, third, fourth
