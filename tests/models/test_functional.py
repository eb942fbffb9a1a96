import json

import numpy as np
import pytest

import pynet
from pynet import layers, ops
from tests.training.common import assert_same_bits, normal, refused

A, B = normal(12, 3), normal(12, 3, seed=1)
Y = {"near": normal(12, 1, seed=2), "wide": normal(12, 2, seed=3)}


def towers(as_dicts=False):
    """Two inputs through one shared layer, a plain operation, and two outputs."""
    pynet.utils.set_random_seed(0)
    a, b = pynet.Input((3,), name="a"), pynet.Input((3,), name="b")
    shared = layers.Dense(4, "tanh", name="shared")
    gap = ops.abs(shared(a) - shared(b)) * 2
    near, wide = layers.Dense(1, name="near")(gap), layers.Dense(2, name="wide")(gap)
    if as_dicts:
        return pynet.Model({"b": b, "a": a}, {"wide": wide, "near": near}, name="towers")
    return pynet.Model([a, b], [near, wide], name="towers")


def by_hand(model, a=A, b=B):
    def dense(name, x):
        kernel, bias = model.get_layer(name).get_weights()
        return x @ kernel + bias

    gap = 2 * np.abs(np.tanh(dense("shared", a)) - np.tanh(dense("shared", b)))
    return {"near": dense("near", gap), "wide": dense("wide", gap)}


@pytest.mark.parametrize("x", [[A, B], (A, B), {"b": B, "a": A}], ids=["list", "tuple", "dict"])
@pytest.mark.parametrize("as_dicts", [False, True])
def test_inputs_and_outputs_go_by_position_or_name(x, as_dicts):
    model = towers(as_dicts)
    for found in model.predict(x), model(x):
        found = found if as_dicts else dict(zip(model.output_names, found, strict=True))
        for name, expected in by_hand(model).items():
            np.testing.assert_allclose(found[name], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "weights"),
    [(["mse", "mae"], [1, 0.25]), ({"wide": "mae", "near": "mse"}, {"wide": 0.25})],
)
def test_each_output_has_its_loss_weight_and_metrics(loss, weights):
    model = towers()
    model.compile("sgd", loss, weights, metrics={"near": ["mae"]})
    errors = {name: value - Y[name] for name, value in by_hand(model).items()}
    near, wide = np.mean(errors["near"] ** 2), np.mean(np.abs(errors["wide"]))
    expected = {"loss": near + wide / 4, "near_loss": near, "wide_loss": wide}
    expected["near_mae"] = np.mean(np.abs(errors["near"]))
    found = model.evaluate([A, B], Y, batch_size=5, verbose=0, return_dict=True)
    assert found == pytest.approx(expected, rel=1e-5)
    assert model.metrics_names == list(expected)


def test_an_output_without_a_loss_needs_no_target_and_takes_no_weights():
    model = towers()
    model.compile("sgd", {"near": "mse"})
    before = model.get_layer("wide").get_weights()
    model.fit([A, B], {"near": Y["near"]}, sample_weight=np.ones(12), verbose=0)
    assert_same_bits(model.get_layer("wide").get_weights(), before)
    with refused(model, "cannot be applied to output 'wide'"):
        model.fit([A, B], Y, sample_weight={"near": np.ones(12), "wide": np.ones(12)})


def test_a_shared_layer_gets_the_gradients_of_all_its_uses():
    model = towers()
    model.compile(pynet.optimizers.SGD(1.0), {"near": "mse"})
    shared = model.get_layer("shared")
    kernel, bias = shared.get_weights()
    direction, losses = normal(3, 4, seed=5), []
    for step in 1e-3, -1e-3, 0:
        shared.set_weights([kernel + step * direction, bias])
        losses.append(np.mean((by_hand(model, A.astype(float), B)["near"] - Y["near"]) ** 2))
    model.train_on_batch([A, B], {"near": Y["near"]})
    slope = np.sum((kernel - shared.get_weights()[0]) * direction)
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-3, rel=1e-2)


def test_a_nested_model_shares_its_weights_and_can_be_frozen():
    inner, x = towers(), pynet.Input((3,))
    outer = pynet.Model(x, layers.Dense(1)(layers.Concatenate()(inner([x, x * 2]))))
    outer.compile("sgd", "mse")
    for trainable in True, False:
        inner.trainable, before = trainable, inner.get_weights()
        outer.fit(A, Y["near"], verbose=0)
        assert np.array_equal(inner.get_weights()[0], before[0]) != trainable


def test_parts_of_a_model_compose_to_the_whole():
    parts = [layers.Dense(4, "relu"), layers.Dropout(0.5), layers.Dense(2)]
    model = pynet.Sequential([pynet.Input((3,)), *parts])
    middle = model.layers[0].output
    front, back = pynet.Model(model.inputs, middle), pynet.Model(middle, model.output)
    features = front.predict(A)
    np.testing.assert_allclose(back.predict(features), model.predict(A), atol=1e-6)
    function = pynet.backend.function
    np.testing.assert_allclose(function([model.input], [middle])([A])[0], features, atol=1e-6)
    np.testing.assert_allclose(function(model.input, middle)([A]), features, atol=1e-6)
    np.testing.assert_allclose(function(middle, model.output)(features), model(A), atol=1e-6)


def with_plain_operations():
    x = pynet.Input((3,))
    encoder = layers.Dense(4)
    grid = ops.reshape(encoder(x), (-1, 2, 2))
    mixed = ops.concatenate([ops.mean(grid, 1), ops.transpose(grid, (0, 2, 1))[:, 0]], -1)
    return pynet.Model(x, ops.softmax(mixed * np.arange(4)) @ ops.transpose(encoder.kernel))


def nested_and_shared():
    x, shared = pynet.Input((3,)), layers.Dense(3)
    inner = pynet.Sequential([shared, layers.BatchNormalization()])
    return pynet.Model(x, layers.Add()([inner(x), shared(x)]))


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (towers, [A, B]),
        (lambda: towers(as_dicts=True), [A, B]),
        (with_plain_operations, A),
        (nested_and_shared, A),
    ],
)
def test_a_config_is_plain_data_that_rebuilds_the_model(make, x):
    model = make()
    from_text = pynet.Model.from_config(json.loads(json.dumps(model.get_config())))
    clones = [from_text, pynet.models.clone_model(model)]
    model.set_weights([weight + 0.5 for weight in model.get_weights()])
    for clone in clones:
        assert [layer.name for layer in clone.layers] == [layer.name for layer in model.layers]
        assert not set(clone.weights) & set(model.weights)
        clone.set_weights(model.get_weights())
        np.testing.assert_equal(clone.predict(x), model.predict(x))


def test_get_layer():
    model = towers()
    assert model.get_layer("wide") is model.get_layer(index=-1) is model.layers[4]
    with pytest.raises(ValueError, match=r"no layer 'far' among \['a', 'b', 'shared'"):
        model.get_layer("far")


def test_summary_shows_shapes_counts_and_connections(capsys):
    model = towers()
    model.get_layer("near").trainable = False
    model.summary(show_trainable=True)
    assert capsys.readouterr().out.splitlines() == [
        'Model: "towers"',
        "Layer (type)     Output shape   Params   Connected to   Trainable",
        "-" * 65,
        "a (InputLayer)   (None, 3)           0",
        "b (InputLayer)   (None, 3)           0",
        "shared (Dense)   (None, 4)          16   a, b           yes",
        "near (Dense)     (None, 1)           5   shared         no",
        "wide (Dense)     (None, 2)          10   shared         yes",
        "-" * 65,
        "Total params: 31 (0.12 KB)",
        "Trainable params: 26",
        "Non-trainable params: 5",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(A), r"one entry for each of the inputs \['a', 'b'\]"),
        (lambda model: model.predict({"a": A, "c": B}), r"keys \['a', 'c'\]"),
        (lambda model: model.predict([A, B[:5]]), r"x\['a'\] has 12.*x\['b'\] has 5"),
        (lambda model: model.predict([A, B[:, :2]]), r'\(12, 2\), but input "b" expects'),
        (lambda model: model.compile("sgd", {"far": "mse"}), r"loss has the keys \['far'\]"),
        (lambda model: model.compile("sgd", "mse", [1]), "loss_weights needs one entry"),
        (lambda model: model.compile("sgd", "mse", metrics=[["mae"] * 3]), "metrics needs one"),
        (lambda model: pynet.Model(model.inputs[0], model.outputs), "not among the inputs"),
    ],
)
def test_mismatches_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(towers())


def test_summary_keeps_names_as_text(capsys):
    dense = layers.Dense(1, name="<b>\x1b[2J\n")
    pynet.Sequential([pynet.Input((1,)), dense], name="\x1b[0m").summary()
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert r"<b>\x1b[2J\n (Dense)" in printed


def test_a_clone_keeps_the_penalty_on_the_model_s_own_output():
    x = pynet.Input((2,))
    model = pynet.Model(x, x * 2, activity_regularizer=pynet.regularizers.L2(0.5))
    clone = pynet.models.clone_model(model)
    clone.compile(loss="mse")
    assert clone.evaluate(np.ones((3, 2)), np.full((3, 2), 2), verbose=0) == 4


def test_a_keras_file_refuses_to_lose_that_penalty(tmp_path):
    x = pynet.Input((2,))
    model = pynet.Model(x, x * 2, activity_regularizer="l2")
    with pytest.raises(ValueError, match="activity_regularizer"):
        model.save(tmp_path / "model.keras")
