"""The compiled network against the same sums in NumPy's doubles."""

import numba
import numpy as np
import pytest

from fogline.learning.backpropagation import new_trainer, train_step
from fogline.learning.optimiser import new_optimiser
from fogline.learning.perceptron import (
    forward,
    matrices,
    new_perceptron,
    new_sparse,
    outputs,
    store_input,
)

SHAPES = [([200, 114, 36, 100], 32), ([40, 18, 4, 20], 32), ([3, 64, 16, 15, 1], 5), ([2, 1, 3], 1)]


@numba.njit
def step(trainer, given, inputs, found):
    for sample in range(len(inputs)):
        store_input(given, sample, inputs[sample])
        trainer.net.samples[sample] = sample
    forward(trainer.net, trainer.net.weights, given, len(inputs), True)
    for sample in range(len(inputs)):
        for action in range(found.shape[1]):
            found[sample, action] = outputs(trainer.net, sample)[action]
    train_step(trainer, given, 1.0)


def predict(layers, x):
    for layer in layers[:-1]:
        x = np.maximum(x @ layer[:-1] + layer[-1], 0)
    return x @ layers[-1][:-1] + layers[-1][-1]


class Lesson:
    def __init__(self, widths, batch, optimiser, step_size):
        self.rng = rng = np.random.default_rng(0)
        self.net = new_perceptron(widths, batch, rng)
        matrices(self.net)[-1][:] = rng.normal(0, 0.5, matrices(self.net)[-1].shape)
        chosen = new_optimiser(optimiser, step_size, 1e15, len(self.net.weights))
        self.trainer, self.widths, self.batch = new_trainer(self.net, chosen), widths, batch

    def weights(self):
        return [matrix.astype(np.float64) for matrix in matrices(self.net)]

    def teach(self):
        """Train on a new batch. Gives that batch's loss, as a function of the weights."""
        rng, shape, before = self.rng, (self.batch, self.widths[0]), self.weights()
        inputs = (rng.normal(size=shape) * (rng.random(shape) < 0.3)).astype(np.float32)
        actions = self.trainer.actions[:] = rng.integers(self.widths[-1], size=self.batch)
        goals = self.trainer.goals[:] = rng.normal(size=self.batch).astype(np.float32)
        found = np.zeros((self.batch, self.widths[-1]))
        step(self.trainer, new_sparse(*shape), inputs, found)
        np.testing.assert_allclose(found, predict(before, inputs), atol=2e-5)
        return lambda layers: (
            ((predict(layers, inputs)[range(self.batch), actions] - goals) ** 2).sum() / 2
        )


def slope(loss, layers, number, place):
    values = []
    for nudge in (1e-7, -2e-7, 1e-7):
        layers[number][place] += nudge
        values.append(loss(layers))
    return (values[0] - values[1]) / 2e-7


@pytest.mark.parametrize(("widths", "batch"), SHAPES)
def test_gradients_match_finite_differences(widths, batch):
    lesson, slopes = Lesson(widths, batch, "sgd", 0.01), []
    for _ in range(3):  # later steps would show anything that an earlier one left behind
        before, loss, after = lesson.weights(), lesson.teach(), lesson.weights()
        for number, layer in enumerate(before):
            places = list(np.ndindex(layer.shape))
            for place in places[:: len(places) // 150 + 1] + places[-layer.shape[1] :]:
                slopes.append(slope(loss, before, number, place))
                moved = (layer[place] - after[number][place]) / 0.01
                assert moved == pytest.approx(slopes[-1], rel=1e-3, abs=3e-5)
    assert np.mean(np.abs(slopes) > 1e-3) > 0.2


def test_adam_matches_its_paper():
    lesson = Lesson([6, 5, 4, 3], 4, "adam", 0.01)
    means = [np.zeros_like(layer) for layer in lesson.weights()]
    squares = [np.zeros_like(layer) for layer in lesson.weights()]
    for count in range(1, 8):
        before, loss, after = lesson.weights(), lesson.teach(), lesson.weights()
        for n, layer in enumerate(before):
            slopes = np.reshape(
                [slope(loss, before, n, at) for at in np.ndindex(layer.shape)], layer.shape
            )
            means[n] = 0.9 * means[n] + 0.1 * slopes
            squares[n] = 0.999 * squares[n] + 0.001 * slopes**2
            move = means[n] / (1 - 0.9**count) / (np.sqrt(squares[n] / (1 - 0.999**count)) + 1e-8)
            np.testing.assert_allclose(after[n], layer - 0.01 * move, atol=2e-5)
