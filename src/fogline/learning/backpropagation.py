"""One step of training for a perceptron, on a batch in which each sample has one output's goal.

Each block of the gradient goes straight to the optimiser, so the whole is never stored.
"""

import numpy as np

from fogline.compiled.functions import helper, pick, routine
from fogline.compiled.lanes import LONG, NARROW, block, long_block, padded
from fogline.compiled.structs import Flags, Ints, Singles, Struct
from fogline.learning.optimiser import Optimiser, begin_step, update
from fogline.learning.perceptron import (
    GROUP,
    ZERO,
    Layer,
    Perceptron,
    Sparse,
    forward,
    new_sparse,
    products,
    sparse_sum,
)


class Trainer(Struct):
    net: Perceptron
    optimiser: Optimiser
    actions: Ints  # for each sample, the output that has a goal
    goals: Singles
    errors: Singles  # the slope of the loss at each unit, laid out as the units are
    scratch: Singles
    by_input: Sparse  # for each input, the samples in which it is not zero
    ever_used: Flags  # until an input is, Adam leaves its weights exactly as they are


def new_trainer(net: Perceptron, optimiser: Optimiser) -> Trainer:
    batch, inputs, layers = len(net.samples), net.layers[0].inputs + 1, net.layers
    largest = (layers["stride"][:-1] * layers["stride"][1:]).max()
    return Trainer(
        net=net,
        optimiser=optimiser,
        actions=np.zeros(batch, np.int64),
        goals=np.zeros(batch, np.float32),
        errors=padded(np.zeros_like(net.units)),
        scratch=padded(np.zeros(largest, np.float32)),
        by_input=new_sparse(inputs, batch),
        ever_used=np.zeros(inputs, bool),
    )


@routine
def train_step(trainer: Trainer, given: Sparse, scale: float) -> None:
    """Descend on scale × the sum, over the net's samples, of (output − goal)² / 2."""
    net, last = trainer.net, len(trainer.net.layers) - 1
    forward(net, net.weights, given, len(net.samples), False)
    begin_step(trainer.optimiser)
    _train_last(trainer, net.layers[last - 1], net.layers[last], np.float32(scale))
    for number in range(last - 1, 0, -1):
        _pass_errors_down(trainer, net.layers[number - 1], net.layers[number])
        _train_hidden(trainer, net.layers[number - 1], net.layers[number])
    _train_first(trainer, given, net.layers[0])


@helper
def _train_last(trainer: Trainer, below: Layer, layer: Layer, scale: np.float32) -> None:
    units, weights, gradient = trainer.net.units, trainer.net.weights, trainer.scratch
    start, stride, inputs, errors = layer.start, layer.stride, layer.inputs, trainer.errors
    size = (inputs + 1) * stride
    for at in range(0, size, NARROW):
        gradient[block(at)] = ZERO
    for sample in range(len(trainer.actions)):
        row, action = below.units + sample * below.stride, trainer.actions[sample]
        output = weights[start + inputs * stride + action]
        for unit in range(inputs):
            errors[row + unit] = weight = weights[start + unit * stride + action]
            output += units[row + unit] * weight
        error = scale * (output - trainer.goals[sample])
        gradient[inputs * stride + action] += error
        for unit in range(inputs):
            gradient[unit * stride + action] += error * units[row + unit]
        for at in range(row, row + below.stride, NARROW):
            errors[block(at)] = pick(units[block(at)] <= ZERO, ZERO, errors[block(at)] * error)
    for at in range(0, size, NARROW):
        update(trainer.optimiser, weights, block(layer.start + at), gradient[block(at)])


@helper
def _pass_errors_down(trainer: Trainer, below: Layer, layer: Layer) -> None:
    net, errors, turned, stride = trainer.net, trainer.errors, trainer.scratch, below.stride
    for at in range(0, layer.outputs * stride, NARROW):
        turned[block(at)] = ZERO
    weights, start, step, inputs = net.weights, layer.start, layer.stride, layer.inputs
    for output in range(layer.outputs):
        for unit in range(inputs):
            turned[output * stride + unit] = weights[start + unit * step + output]
    for sample in range(0, len(net.samples), GROUP):
        left = (layer.units + sample * layer.stride, layer.stride, 1)
        for lane in range(0, stride, NARROW):
            at = below.units + sample * stride + lane
            for slopes in products(errors, left, turned, (lane, stride), layer.outputs):
                errors[block(at)] = pick(net.units[block(at)] <= ZERO, ZERO, slopes)
                at += stride


@helper
def _train_hidden(trainer: Trainer, below: Layer, layer: Layer) -> None:
    net = trainer.net
    for unit in range(0, layer.inputs + 1, GROUP):
        left = (below.units + unit, 1, below.stride)
        for lane in range(0, layer.stride, NARROW):
            right, at = (layer.units + lane, layer.stride), layer.start + unit * layer.stride + lane
            for slopes in products(net.units, left, trainer.errors, right, len(net.samples)):
                update(trainer.optimiser, net.weights, block(at), slopes)
                at += layer.stride


@helper
def _train_first(trainer: Trainer, given: Sparse, layer: Layer) -> None:
    net, by_input = trainer.net, trainer.by_input
    counts, index, value = by_input.count, by_input.index, by_input.value
    for sample in range(len(net.samples)):
        row = net.samples[sample]
        units, values = given.index[row], given.value[row]
        for entry in range(given.count[row]):
            used = np.int64(units[entry])
            at = counts[used]
            index[used, at], value[used, at], counts[used] = sample, values[entry], at + 1
    for unit in range(layer.inputs + 1):
        trainer.ever_used[unit] |= counts[unit] > 0
        if trainer.ever_used[unit]:
            for lane in range(0, layer.stride, LONG):
                slopes = sparse_sum(
                    by_input, unit, trainer.errors, layer.units + lane, layer.stride
                )
                at = long_block(layer.start + unit * layer.stride + lane)
                update(trainer.optimiser, net.weights, at, slopes)
            counts[unit] = 0
