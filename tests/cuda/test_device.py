"""`device="cuda"` against the CPU. The `isa` and `device` fixtures bring the other tests here."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import pynet
from pynet import graph, layers, ops
from pynet.compiler.cuda import executable
from tests.training.common import (
    assert_same_bits,
    classification,
    classifier,
    counting,
    normal,
    refused,
    stack,
)
from tests.training.own_steps import adversaries, labelled

pytestmark = pytest.mark.usefixtures("gpu")

ROWS = 203
LABELS = np.arange(ROWS) % 3
PIXELS = np.random.default_rng(0).integers(256, size=(ROWS, 7, 6, 2), dtype="uint8")
WORDS = np.random.default_rng(0).integers(300, size=(ROWS, 5))
COUNTS = sparse.random(ROWS, 300, 0.05, "csr", "float64", np.random.default_rng(0))
NETWORKS = {
    "images": lambda: (
        PIXELS,
        layers.Rescaling(1 / 255),
        layers.Conv2D(5, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.Activation("tanh"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
    ),
    "words": lambda: (WORDS, layers.Embedding(300, 4), layers.GlobalAveragePooling1D()),
    "sparse": lambda: (COUNTS, layers.Dense(7, "tanh"), layers.GaussianNoise(0.1)),
}


def train(name, device, calls=1):
    """Return the logs, weights and predictions after two epochs, which end in short batches."""
    pynet.utils.set_random_seed(0)
    x, *hidden = NETWORKS[name]()
    options = {"optimizer": pynet.optimizers.SGD(0.05, 0.9), "metrics": ["accuracy"]}
    last, loss = layers.Dense(3, "softmax"), "sparse_categorical_crossentropy"
    model = stack(*hidden, last, shape=x.shape[1:], loss=loss, device=device, **options)
    for _ in range(calls):
        logs = model.fit(x, LABELS, 6, 2 // calls, validation_split=0.2, verbose=0).history
    scores = np.array([values[-1] for values in logs.values()])
    return [scores, *model.get_weights(), model.predict(x, verbose=0)]


def assert_alike(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(executable, "RESIDENT_SHARE", 0)
    monkeypatch.setattr(executable, "WINDOW_BYTES", 3000)


@pytest.mark.parametrize("name", NETWORKS)
def test_training_gives_the_cpus_model(name):
    with counting("run") as programs:
        on_gpu = train(name, "cuda")
    assert programs[0].isa == programs[-1].isa == "cuda"
    assert_alike(on_gpu, train(name, "cpu"))


@pytest.mark.parametrize("name", NETWORKS)
def test_streamed_data_and_a_second_fit_give_the_same_bits(name, request):
    resident = train(name, "cuda")
    request.getfixturevalue("streaming")
    assert_same_bits(train(name, "cuda", calls=2), resident)


def test_a_step_of_ones_own_gives_the_cpus_model():
    models = [adversaries(device=device) for device in ("cuda", "cpu")]
    with counting("run") as programs:
        histories = [model.fit(labelled(50)[0], epochs=2, verbose=0).history for model in models]
    assert programs[0].isa == "cuda"
    assert_alike(*([*x.values(), *y.get_weights()] for x, y in zip(histories, models, strict=True)))


def test_data_is_sent_once_for_each_fit(monkeypatch):
    sent, place = [], executable._place
    monkeypatch.setattr(executable, "_place", lambda *a: sent.append(a) or place(*a))
    (x, y), model = classification(), classifier(device="cuda")
    model.fit(x, y, epochs=5, verbose=0)
    assert len(sent) == 2
    x[7, 1] = np.nan  # the next call must not use the old copy
    with refused(model, "row 7"):
        model.fit(x, y, verbose=0)


def test_streamed_rows_are_sent_once_however_soon_the_time_runs_out(streaming, monkeypatch):
    sent, place = [], executable._place
    monkeypatch.setattr(executable, "_place", lambda *a: sent.append(len(a[0])) or place(*a))
    x, values, position = graph.placeholder((None, 3)), normal(100, 3), 0
    program = pynet.compiler.Computation([x], [2 * x], device="cuda").executable((values,), 4, 4)
    outputs = program.new_outputs(100)
    while position < 100:
        position = program.run((values,), outputs, position, 100, 4, seconds=0)
    assert sum(sent) == 100
    assert_alike(outputs, [2 * values])


@pytest.mark.parametrize("streamed", [False, True])
def test_the_first_bad_value_is_found_and_stops_the_updates(streamed, request):
    if streamed:
        request.getfixturevalue("streaming")
    ids = np.zeros(2000)
    ids[[1501, 1502, 1900]] = 12, 11, 13
    x, count = graph.placeholder((None,)), graph.Variable(0.0)
    taken = ops.take(ops.ones((10, 1)), x, axis=0)
    step = pynet.compiler.Computation([x], (), {count: count + ops.sum(taken)}, device="cuda")
    program = step.executable((ids,), 4, 4)
    with pytest.raises(pynet.compiler.BadValueError) as raised:
        program.run(program.keep((ids,), {}), (), 0, 2000, 4)
    assert (raised.value.position, raised.value.value, float(count)) == (1501, 12, 1500)


def test_a_model_moves_between_devices_and_files(tmp_path):
    x, y = classification()
    moved, stayed = classifier(optimizer="adam", device="cuda"), classifier(optimizer="adam")
    stayed.fit(x, y, epochs=4, verbose=0)
    for device in "cuda", "cpu", "cuda":
        moved.device = device
        moved.fit(x, y, verbose=0)
    moved.save(tmp_path / "model.pynet")
    loaded, pickled = pynet.models.load_model(tmp_path / "model.pynet"), pickle.dumps(moved)
    for model, device in (loaded, "cpu"), (pickle.loads(pickled), "cuda"):
        assert model.device == device
        model.fit(x, y, verbose=0)
        assert_alike(model.get_weights(), stayed.get_weights())


def test_predict_follows_the_device_and_the_weights():
    model, x = classifier(), normal(5, 3)
    for device in "cpu", "cuda", "cuda", "cpu":
        model.device = device
        model.set_weights([w + 1 for w in model.get_weights()])
        with counting("run") as programs:
            predicted = model.predict(x, verbose=0)
        assert (programs[0].isa == "cuda") == (device == "cuda")
        assert_alike([predicted], [model(x)])


def test_a_function_with_more_values_alive_than_registers():
    def formula(module, x):
        terms = [module.sin(x * (k + 1)) for k in range(40)]
        peak = terms[0]
        for k, term in enumerate(terms[1:]):
            peak = module.maximum(peak, term.astype("float64" if k % 2 else "float32"))
        return sum(term * peak for term in terms)

    x, values = graph.placeholder((None, 3)), normal(300, 3)
    actual = graph.function([x], formula(ops, x), device="cuda")(values)
    np.testing.assert_allclose(actual, formula(np, values), atol=1e-4)


def test_threads_share_a_model():
    model, inputs = classifier(device="cuda"), [normal(rows, 3) for rows in range(1, 30)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: model.predict(x, verbose=0), inputs))
    assert_alike(results, map(model, inputs))


def test_too_little_memory_is_an_error_that_gives_the_size():
    x = graph.placeholder((None, 1))
    huge = graph.function([x], ops.sum(x * ops.ones((1, 1 << 20)), axis=1), device="cuda")
    with pytest.raises(MemoryError, match=r"4194304 MiB on the GPU"):
        huge(np.ones((1 << 20, 1), "float32"))
    assert huge([[2]]) == 1 << 21


def test_what_only_the_cpu_does_is_refused():
    model, data = classifier(device="cuda"), classification()
    with refused(model, "Hogwild works only on the CPU"):
        model.fit(*data, strategy=pynet.parallel.Hogwild(2))
    with refused(model, "MPI works only on the CPU"):
        model.fit(*data, strategy=pynet.parallel.MPI())
    with refused(model, "profile works only on the CPU"):
        model.profile(*data)
