"""A multilayer perceptron that skips its zeros.

Most inputs are zero (idle machines) and so are half the rectified units, so each layer is a sum
of the few weight rows whose input is not zero. That is several times less work than a dense
product, and it needs no BLAS, whose threads would make results differ from run to run.
"""

from collections.abc import Sequence

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.lanes import NARROW, block, padded, total
from fogline.compiled.structs import Ints, Row, Rows, ShortGrid, SingleGrid, Singles, Struct, rows

_ZERO = np.float32(0)


class Sparse(Struct):
    """Rows of which only the entries that are not zero are kept."""

    count: Ints
    index: ShortGrid
    value: SingleGrid


def new_sparse(height: int, width: int) -> Sparse:
    shape = (height, width + 1)
    return Sparse(
        count=np.zeros(height, np.int64),
        index=np.zeros(shape, np.uint16),
        value=np.zeros(shape, np.float32),
    )


class Layer(Row):
    inputs: int
    outputs: int
    stride: int  # the outputs, padded to whole blocks
    start: int  # of its weights: a row for each input, then a row of biases


class Perceptron(Struct):
    layers: Rows[Layer]
    weights: Singles
    gradient: Singles
    sums: SingleGrid  # each layer's latest outputs, before rectifying
    active: Sparse  # and after
    errors: SingleGrid  # the slope of the loss at each of them


def new_perceptron(widths: Sequence[int], rng: np.random.Generator) -> Perceptron:
    """Hidden layers start at random. The last starts at zero, so it prefers no action."""
    blocks = []
    for inputs, outputs in zip(widths[:-1], widths[1:], strict=True):
        matrix = np.zeros((inputs + 1, outputs), np.float32)
        if len(blocks) < len(widths) - 2:
            matrix[:-1] = rng.uniform(-1, 1, (inputs, outputs)) / np.sqrt(inputs)
            matrix[-1] = 0.1  # so that no unit starts dead
        blocks.append(padded(matrix))
    sizes = np.array([each.size for each in blocks])
    weights = padded(np.concatenate([each.ravel() for each in blocks]))
    scratch = np.zeros((len(blocks), max(widths[1:])), np.float32)
    return Perceptron(
        layers=rows(
            Layer,
            len(blocks),
            inputs=widths[:-1],
            outputs=widths[1:],
            stride=[each.shape[1] for each in blocks],
            start=np.cumsum(sizes) - sizes,
        ),
        weights=weights,
        gradient=padded(np.zeros_like(weights)),
        sums=padded(scratch),
        active=new_sparse(*scratch.shape),
        errors=padded(scratch),
    )


def matrices(net: Perceptron, flat: Singles) -> list[SingleGrid]:
    """Views of each layer's part of the weights or the gradient, without the padding."""
    layers = (net.layers[number] for number in range(len(net.layers)))
    return [
        flat[layer.start :][: (layer.inputs + 1) * layer.stride].reshape(-1, layer.stride)[
            :, : layer.outputs
        ]
        for layer in layers
    ]


@helper
def keep_positive(sparse: Sparse, row: int, dense: Singles, width: int) -> None:
    index, value, count = sparse.index[row], sparse.value[row], np.uint64(0)
    for place in range(width):
        index[count], value[count] = place, dense[np.uint64(place)]
        count += np.uint64(dense[np.uint64(place)] > 0)
    sparse.count[row] = count


@helper
def outputs(net: Perceptron) -> Singles:
    """What `forward` found."""
    return net.sums[len(net.layers) - 1]


@routine
def forward(net: Perceptron, weights: Singles, given: Sparse, row: int, whole: bool) -> None:
    """Run one input, none of it negative, through the hidden layers and, if `whole`, the last."""
    for number in range(len(net.layers) - 1 + whole):
        layer, sums = net.layers[number], net.sums[number]
        source, at = (net.active, number - 1) if number else (given, row)
        start, stride = layer.start, layer.stride
        for lane in range(0, stride, NARROW):
            lanes = weights[block(start + layer.inputs * stride + lane)]
            for entry in range(source.count[at]):
                weight = weights[block(start + source.index[at, entry] * stride + lane)]
                lanes = lanes + weight * source.value[at, entry]
            sums[block(lane)] = lanes
        if number < len(net.layers) - 1:
            keep_positive(net.active, number, sums, layer.outputs)


@routine
def descend(net: Perceptron, given: Sparse, row: int, action: int, goal: float, weight: float) -> None:
    """Add to the gradient that of weight × (one output − goal)² / 2, for one input."""
    forward(net, net.weights, given, row, False)
    weights, gradient, active = net.weights, net.gradient, net.active
    top = len(net.layers) - 2  # the last hidden layer
    last = net.layers[top + 1]
    bias = last.start + last.inputs * last.stride + action
    output = net.weights[bias]
    for entry in range(active.count[top]):
        place = last.start + active.index[top, entry] * last.stride + action
        output += net.weights[place] * active.value[top, entry]
    error = np.float32(weight * (output - goal))
    net.gradient[bias] += error
    _clear(net, top)
    for entry in range(active.count[top]):
        place = last.start + active.index[top, entry] * last.stride + action
        net.gradient[place] += error * active.value[top, entry]
        net.errors[top, active.index[top, entry] + 0] = error * net.weights[place]
    for number in range(top, -1, -1):
        layer, errors = net.layers[number], net.errors[number]
        source, at = (active, number - 1) if number else (given, row)
        start, stride, count = layer.start, layer.stride, source.count[at]
        for lane in range(0, stride, NARROW):
            slope = errors[block(lane)]
            biases = block(start + layer.inputs * stride + lane)
            gradient[biases] = gradient[biases] + slope
            for entry in range(count):
                lanes = block(start + source.index[at, entry] * stride + lane)
                gradient[lanes] = gradient[lanes] + slope * source.value[at, entry]
        if number:
            _clear(net, at)
            for entry in range(count):
                unit = source.index[at, entry] + 0
                blame = weights[block(start + unit * stride)] * errors[block(0)]
                for lane in range(NARROW, stride, NARROW):
                    blame = blame + weights[block(start + unit * stride + lane)] * errors[block(lane)]
                net.errors[at, unit] = total(blame)


@helper
def _clear(net: Perceptron, number: int) -> None:
    for lane in range(0, net.layers[number].stride, NARROW):
        net.errors[number][block(lane)] = _ZERO
