"""`pynet.function`."""

import pickle

import numpy as np
import pytest

import pynet
from pynet import GradientTape, Variable, layers, ops


@pynet.function
def doubled(x):
    return 2 * x


def test_python_runs_only_for_a_new_shape_type_or_setting():
    calls = []

    @pynet.function
    def scaled(x, factor=1, **named):
        calls.append(x.shape)
        return {"y": x * factor + sum(named.values()), "rows": x.shape[0]}

    scaled(np.ones(2))
    count = len(calls)
    assert scaled(np.full(2, 3.0))["y"].tolist() == [3, 3]
    assert len(calls) == count
    assert scaled(np.ones(3))["rows"] == 3
    assert scaled(np.ones(2), 4)["y"].tolist() == [4, 4]
    assert scaled(np.ones(2), more=np.ones(2))["y"].tolist() == [2, 2]
    assert scaled(np.ones(2, "int32"))["y"].dtype == "int32"


def test_it_follows_variables_layers_and_rates():
    model = pynet.Sequential([pynet.Input((1,)), layers.Dense(1, kernel_initializer="zeros")])
    rates, (kernel, bias) = [1.0], model.weights
    optimizer = pynet.optimizers.SGD(lambda: rates[0])

    @pynet.function
    def step(x):
        with GradientTape() as tape:
            y = model(x)
        optimizer.apply(tape.gradient(y, model.trainable_weights), model.trainable_weights)

    kernel.trainable = False
    step(np.ones((1, 1)))
    kernel.trainable, rates[0] = True, 2.0
    step(np.ones((1, 1)))
    assert (kernel.numpy().item(), bias.numpy().item()) == (-2, -3)


def test_methods_nested_calls_and_tapes_around_a_call():
    class Scale:
        def __init__(self, factor):
            self.factor = Variable(factor)

        @pynet.function(jit_compile=True)
        def __call__(self, x):
            return doubled(x) * self.factor

    first, second = Scale(1.0), Scale(5.0)
    with GradientTape() as tape:
        y = first(second(np.float32(3)))
    assert (y, tape.gradient(y, [first.factor, second.factor])) == (60, [60, 12])
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_metrics_are_updated_and_their_results_returned():
    mean = pynet.metrics.Mean()

    @pynet.function
    def add(x):
        mean.update_state(x)
        return mean.result(), mean.result() * 2

    add(np.array([1.0, 2.0]))
    assert add(np.array([4.0, 5.0])) == (3, 6)
    with pytest.raises(ValueError, match=r"test_compiled.py, line \d+, is known only after"):
        pynet.function(lambda x: x - mean.result())(np.ones(1))


def test_each_call_draws_new_numbers_that_follow_the_seed():
    def draws():
        pynet.utils.set_random_seed(3)
        noise = pynet.function(lambda: pynet.random.normal(()))
        return [float(noise()) for _ in range(3)]

    assert draws() == draws()
    assert len(set(draws())) == 3
    with pytest.raises(TypeError, match="computes something else each time"):
        pynet.function(lambda x: x + np.random.normal())(np.ones(1))  # noqa: NPY002


def test_a_branch_on_a_value_names_the_line_and_the_cure():
    def branches(x):
        return x if ops.sum(x) > 0 else -x

    line = branches.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=f"ops.where.*test_compiled.py, line {line}.*leave out"):
        pynet.function(branches)(np.ones(2))


def test_unused_gradients_name_the_line_and_the_cure():
    w = Variable(1.0)

    def forgets():
        with GradientTape() as tape:
            loss = w * w
        tape.gradient(loss, [w])
        return loss

    line = forgets.__code__.co_firstlineno + 3
    with pytest.raises(ValueError, match=f"test_compiled.py, line {line} .*optimizer.apply"):
        pynet.function(forgets)()
