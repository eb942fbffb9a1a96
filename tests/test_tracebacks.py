"""A traceback that passes through users' code shows only that."""

import inspect
import pickle
import traceback

import numpy as np
import pytest

import pynet
from pynet import _tracebacks, config, layers, ops
from tests.parallel.launching import launch

X = np.ones((8, 3), "float32")


def fail(*args, **kwargs):
    secret = 42
    raise ZeroDivisionError(secret)


def failing(base, method):
    return type("Failing", (base,), {method: fail})()


def model(*parts, **settings):
    result = pynet.Sequential([*parts, layers.Dense(3)])
    result.compile(**{"optimizer": "sgd", "loss": "mse"} | settings)
    return result


def bad_layer():
    return failing(layers.Layer, "call")


class BadData(pynet.utils.PyDataset):
    __getitem__ = fail

    def __len__(self):
        return 2


def bad_callback(hook="on_epoch_end"):
    return [failing(pynet.callbacks.Callback, hook)]


def frames_of(action, kind=Exception):
    """Return the names of the functions in an action's traceback, from the action on."""
    with pytest.raises(kind) as caught:
        action()
    return [frame.name for frame in traceback.extract_tb(caught.tb)][1:]


ACTIONS = {
    "fit": lambda: model(bad_layer()).fit(X, X, verbose=0),
    "evaluate": lambda: model(bad_layer()).evaluate(X, X, verbose=0),
    "predict": lambda: model(bad_layer()).predict(X),
    "predict_classes": lambda: model(bad_layer()).predict_classes(X),
    "train_on_batch": lambda: model(bad_layer()).train_on_batch(X, X),
    "test_on_batch": lambda: model(bad_layer()).test_on_batch(X, X),
    "predict_on_batch": lambda: model(bad_layer()).predict_on_batch(X),
    "profile": lambda: model(bad_layer()).profile(X, X),
    "jacobian": lambda: model(bad_layer()).jacobian(X),
    "a model's call": lambda: model(bad_layer())(X),
    "a model's build": lambda: model(bad_layer()).build((None, 3)),
    "Sequential": lambda: pynet.Sequential([pynet.Input((3,)), bad_layer()]),
    "add": lambda: model(pynet.Input((3,))).add(bad_layer()),
    "a layer on arrays": lambda: bad_layer()(X),
    "a layer on tensors": lambda: bad_layer()(pynet.Input((3,))),
    "compute_output_shape": lambda: bad_layer().compute_output_shape((None, 3)),
    "build": lambda: failing(layers.Layer, "build").build((None, 3)),
    "__call__": lambda: failing(layers.Layer, "__call__")(X),
    "an initializer": lambda: layers.Dense(1, kernel_initializer=fail)(X),
    "a Lambda": lambda: layers.Lambda(fail)(X),
    "a loss": lambda: model(loss=fail).fit(X, X, verbose=0),
    "a loss alone": lambda: failing(pynet.Loss, "call")(X, X),
    "a metric": lambda: model(metrics=[fail]).fit(X, X, verbose=0),
    "a metric alone": lambda: failing(pynet.Metric, "update_state").update_state(X, X),
    "a wrapped metric": lambda: pynet.metrics.MeanMetricWrapper(fail)(X, X),
    "an optimizer": lambda: model(optimizer=failing(pynet.Optimizer, "update")).fit(X, X),
    "apply_gradients": lambda: failing(pynet.Optimizer, "update").apply_gradients(
        [(X, pynet.Variable(X))]
    ),
    "a callback": lambda: model().fit(X, X, verbose=0, callbacks=bad_callback()),
    "predict's callback": lambda: model().predict(X, callbacks=bad_callback("on_predict_end")),
    "Hogwild": lambda: model().fit(
        X, X, verbose=0, callbacks=bad_callback(), strategy=pynet.parallel.Hogwild(2)
    ),
    "a data set": lambda: model().fit(BadData(), verbose=0),
    "adapt": lambda: layers.Normalization().adapt(map(fail, X)),
    "minimize": lambda: pynet.optimize.minimize(fail, [1.0], pynet.optimizers.SGD()),
    "value_and_grad": lambda: pynet.optimize.value_and_grad(fail)([1.0]),
}


@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
def test_the_users_call_is_followed_by_their_failing_line(action):
    assert frames_of(action, ZeroDivisionError) == ["<lambda>", "fail"]


def test_a_mistaken_operation_in_an_inner_layer_ends_at_the_users_line():
    class Outer(pynet.Model):
        def __init__(self):
            super().__init__()
            self.inner = layers.Lambda(lambda x: ops.matmul(x, np.ones((5, 5))))

        def call(self, x):
            return self.inner(x)

    assert frames_of(lambda: Outer().predict(X), ValueError) == ["<lambda>", "call", "<lambda>"]


def test_a_library_that_the_user_called_stays():
    layer = layers.Lambda(lambda x: x * np.linalg.inv(np.ones(3)))
    assert frames_of(lambda: layer(X))[:3] == ["<lambda>", "<lambda>", "inv"]


def test_a_debugger_finds_the_users_variables():
    with pytest.raises(ZeroDivisionError) as caught:
        ACTIONS["fit"]()
    *_, (frame, _) = traceback.walk_tb(caught.tb)
    assert frame.f_locals["secret"] == 42


def test_the_cause_of_an_error_is_filtered_too(tmp_path):
    class Fragile(layers.Dense):
        from_config = fail

    with pytest.raises(ValueError, match="42") as caught:
        model(pynet.Input((3,)), Fragile(2)).save(tmp_path / "model.pynet")
    assert [x.name for x in traceback.extract_tb(caught.value.__cause__.__traceback__)] == ["fail"]


def test_an_error_that_meets_no_code_of_the_users_keeps_its_frames(monkeypatch):
    def action():
        model().fit([[1, 2], [3]], X[:2])

    frames = frames_of(action, ValueError)
    assert frames[:2] == ["action", "fit"]
    monkeypatch.setattr(_tracebacks, "hide_frames", lambda error: None)
    assert frames_of(action, ValueError) == frames


def test_an_error_within_a_library_that_pynet_called_keeps_its_frames(monkeypatch):
    built = model(pynet.Input((3,)))
    monkeypatch.setattr(np, "concatenate", np.linalg.inv)
    frames = frames_of(lambda: built.predict(X, 4, steps=2), np.linalg.LinAlgError)
    assert frames[:2] == ["<lambda>", "predict"]
    assert "inv" in frames


def test_the_switch_shows_every_frame():
    config.disable_traceback_filtering()
    try:
        assert not config.is_traceback_filtering_enabled()
        frames = frames_of(ACTIONS["fit"])
    finally:
        config.enable_traceback_filtering()
    assert (frames[:2], frames[-1]) == (["<lambda>", "fit"], "fail")
    assert frames_of(ACTIONS["fit"]) == ["<lambda>", "fail"]


def every_kind(a, /, b=2, *rest, c, d=4, **others):
    """Return the arguments."""
    return a, b, rest, c, d, others


def test_a_declared_function_looks_and_acts_the_same():
    declared = _tracebacks.hides_frames(every_kind)
    assert inspect.signature(declared) == inspect.signature(every_kind)
    assert declared.__doc__ == every_kind.__doc__
    assert declared(1, c=3) == (1, 2, (), 3, 4, {})
    assert declared(1, 5, 6, c=3, d=7, a=8) == (1, 5, (6,), 3, 7, {"a": 8})
    with pytest.raises(TypeError, match=r"every_kind\(\) missing .* 'c'"):
        declared(1)
    assert pickle.loads(pickle.dumps(pynet.Model.fit)) is pynet.Model.fit


def train_on_ranks():
    model(loss=fail).fit(X, X, verbose=0, strategy=pynet.parallel.MPI())


def test_a_rank_that_ends_the_job_reports_only_the_users_frames():
    pytest.importorskip("mpi4py")
    report = launch(2, "-c", f"from {__name__} import train_on_ranks; train_on_ranks()").stderr
    frames = [line.split()[-1] for line in report.splitlines() if line.startswith("  File")]
    assert frames[:3] == ["<module>", "train_on_ranks", "fail"], report
