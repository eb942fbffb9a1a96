"""Sparse matrices as inputs, and steps that touch only some lines of a table."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import pynet
from pynet import layers, ops, optimizers
from pynet.compiler import Executable, plans
from pynet.compiler.planning import lower_lookups

WIDTH = 5000


@pytest.fixture
def matrix(rng):
    return sparse.random(203, WIDTH, 0.002, "csr", "float32", rng)


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels in all the programs that are compiled during the test."""
    names, original = set(), Executable.__init__

    def record(self, planned, *args):
        names.update(call.kernel for call in planned.plan.instructions())
        original(self, planned, *args)

    monkeypatch.setattr(Executable, "__init__", record)
    return names


def classifier(optimizer, *first, units=19, width=WIDTH):
    pynet.utils.set_random_seed(0)
    hidden = layers.Dense(units, "relu", bias_initializer="uniform")
    model = pynet.Sequential([pynet.Input((width,)), *first, hidden, layers.Dense(3, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def assert_same_weights(first, second):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("units", [1, 19, 70])
@pytest.mark.parametrize(
    ("name", "sparsely"), [("sgd", True), ("adagrad", True), ("rmsprop", False), ("adam", False)]
)
def test_sparse_and_dense_data_give_the_same_model(name, sparsely, units, matrix, kernels, isa):
    y = np.arange(203) % 3
    from_sparse = classifier(name, units=units)
    logs = from_sparse.fit(matrix, y, epochs=2, validation_split=0.2, verbose=0).history
    assert "densify" not in kernels
    assert ("update_table_rows" in kernels) == (sparsely and isa != "cuda")
    from_dense = classifier(name, units=units)
    expected = from_dense.fit(
        matrix.toarray(), y, epochs=2, validation_split=0.2, verbose=0
    ).history
    assert_same_weights(from_sparse, from_dense)
    np.testing.assert_allclose(logs["val_loss"], expected["val_loss"], rtol=1e-6)


def with_wide_indices(matrix):
    wide = matrix.copy()
    wide.indices, wide.indptr = wide.indices.astype("int64"), wide.indptr.astype("int64")
    return wide


def with_duplicates(matrix):
    parts = np.repeat(matrix.data / 2, 2), np.repeat(matrix.indices, 2), matrix.indptr * 2
    return sparse.csr_matrix(parts, matrix.shape)


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.lil_matrix,
        with_wide_indices,
        with_duplicates,
        lambda matrix: matrix.astype("float64"),
        lambda matrix: (matrix * 9).astype("uint8"),
        lambda matrix: matrix > 0.5,
        lambda matrix: matrix * 0,
        lambda matrix: sparse.csr_matrix(np.ones((3, WIDTH))) / WIDTH,
        lambda matrix: matrix[:0],
    ],
)
def test_every_format_and_type_predicts_as_its_dense_copy(form, matrix):
    model, x = classifier("sgd"), form(matrix)
    np.testing.assert_allclose(model.predict(x), model.predict(x.toarray()), rtol=1e-5)


def test_a_layer_that_needs_every_element_gets_a_few_rows_at_a_time(matrix, kernels):
    y, models = np.arange(203) % 3, [classifier("sgd", layers.Dropout(0.3)) for _ in range(2)]
    models[0].fit(matrix, y, verbose=0)
    models[1].fit(matrix.toarray(), y, verbose=0)
    assert "densify" in kernels
    assert_same_weights(*models)


def test_a_matrix_too_large_to_be_dense_trains_in_little_memory(rng):
    rows, width = 20_000, 1_000_000
    y = rng.integers(3, size=rows)
    parts = np.ones(rows, "float32"), y * 1000 + rng.integers(50, size=rows), np.arange(rows + 1)
    x, model = (
        sparse.csr_matrix(parts, (rows, width)),
        classifier(optimizers.SGD(1.0), units=8, width=width),
    )
    tracemalloc.start()
    try:
        history = model.fit(x, y, epochs=2, verbose=0).history
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert history["accuracy"][-1] > 0.99
    assert peak < model.weights[0].array.nbytes / 4


def test_bad_entries_are_errors_that_change_nothing(matrix):
    model, y = classifier("sgd", units=70), np.arange(203) % 3
    before = model.get_weights()
    entry = matrix.indptr[150]
    matrix.data[entry] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row 150, column {matrix.indices[entry]}"):
        model.fit(matrix, y, shuffle=False, verbose=0)
    matrix.data[entry], matrix.indices[entry] = 1, WIDTH
    with pytest.raises(ValueError, match=r"out of range \(row 150\)"):
        model.fit(matrix, y, shuffle=False, verbose=0)
    matrix.indices[entry], matrix.indptr[9] = 0, 10**9
    with pytest.raises(ValueError, match=r"out of range \(row 8\)"):
        model.predict(matrix)
    for weight, old in zip(model.get_weights(), before, strict=True):
        np.testing.assert_array_equal(weight, old)


def test_a_sparse_matrix_where_none_can_be_is_an_error(matrix):
    model = classifier("sgd")
    with pytest.raises(TypeError, match="only a model's inputs"):
        model.fit(matrix, matrix[:, :1])
    with pytest.raises(ValueError, match=r"\(203, 9\)"):
        model.predict(matrix[:, :9])


class SignFreeDescent(optimizers.Optimizer):
    def update(self, weight, gradient, rate):
        total = self.slot(weight, "total", 1.0)
        return {total: total + ops.abs(gradient), weight: weight - rate * gradient / total}


def pair_model(optimizer, vocabulary=3000, **settings):
    pynet.utils.set_random_seed(0)
    table = layers.Embedding(vocabulary, 5, **settings)
    first, second = pynet.Input((3,)), pynet.Input(())
    score = layers.Dot(1)([layers.GlobalAveragePooling1D()(table(first)), table(second)])
    model = pynet.Model([first, second], score)
    model.compile(optimizer, "mse")
    return model


@pytest.mark.parametrize(
    ("make", "settings", "sparsely"),
    [
        (lambda: optimizers.SGD(0.5), {}, True),
        (lambda: optimizers.Adagrad(0.5), {}, True),
        (lambda: SignFreeDescent(0.5), {}, True),
        (lambda: optimizers.SGD(0.5, momentum=0.9), {}, False),
        (lambda: optimizers.SGD(0.5, weight_decay=0.1), {}, False),
        (lambda: optimizers.SGD(0.5), {"embeddings_regularizer": "l2"}, False),
        (lambda: optimizers.SGD(0.5), {"embeddings_constraint": "non_neg"}, False),
    ],
)
def test_a_shared_embedding_is_updated_by_line_only_where_that_is_exact(
    make, settings, sparsely, kernels, monkeypatch, rng
):
    x, y = [rng.integers(40, size=(99, 3)), rng.integers(3000, size=99)], rng.random(99)
    model = pair_model(make(), **settings)
    model.fit(x, y, epochs=3, verbose=0)
    assert ("update_table_rows" in kernels) == sparsely
    monkeypatch.setattr(lower_lookups, "_WORTH_SPARING", np.inf)
    plans._plans.clear()
    plain = pair_model(make(), **settings)
    plain.fit(x, y, epochs=3, verbose=0)
    assert_same_weights(model, plain)


def test_updates_by_line_have_the_same_bits_on_any_number_of_threads(set_threads, rng):
    x, y = [rng.integers(9000, size=(8192, 3)), rng.integers(9000, size=8192)], rng.random(8192)
    results = []
    for threads in 1, 2, 5:
        set_threads(threads)
        model = pair_model("adagrad", 100_000)
        model.fit(x, y, batch_size=4096, verbose=0)
        results.append(model.get_weights()[0])
    assert np.array_equal(results[0], results[1])
    assert np.array_equal(results[0], results[2])


def test_a_large_table_stays_finite_when_training_diverges(rng):
    x, y = [rng.integers(9, size=(999, 3)), rng.integers(9, size=999)], rng.random(999)
    model = pair_model(optimizers.SGD(1e6), 100_000)
    with pytest.raises(FloatingPointError, match="diverged"):
        model.fit(x, y, verbose=0)
    assert np.isfinite(model.get_weights()[0]).all()
