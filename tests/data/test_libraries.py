"""The same table gives the same result, or the same error, in pandas, polars and Arrow."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import estimators, graph, layers, losses, metrics, ops, plot, utils
from tests.training.common import regressor, stack

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def structured(table):
    return np.rec.fromarrays(
        [np.array(x.to_pylist()) for x in table.columns], names=table.column_names
    )


TABLES = {
    "pandas": pa.Table.to_pandas,
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "Arrow": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "record batch": lambda table: table.to_batches()[0],
    "structured": structured,
}
COLUMNS = {
    "pandas": lambda x: x.to_pandas().set_axis(["columns", "iloc", "filled", "mask"]),
    "pandas on Arrow": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(x)),
    "polars": pl.from_arrow,
    "Arrow": lambda x: x,
    "chunks": lambda x: pa.chunked_array([x[:1], x[1:]]),
}
in_each_table = pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
in_each_column = pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)

NUMBERS = {
    "shape": pa.array([Decimal("0.5"), Decimal(2), Decimal(1), Decimal(0)]),
    "mask": pa.array([True, False, False, True]),
    "dtype": pa.array([3, 1, 1, 2]).dictionary_encode(),
}
TABLE = pa.table(NUMBERS)
X, Y = np.array([[0.5, 1, 3], [2, 0, 1], [1, 0, 1], [0, 1, 2]]), np.array([1, 0, 2, 1])


def fitted(x, y=Y, **kwargs):
    model = regressor()
    model.fit(x, y, verbose=0, **kwargs)
    return model


def adapted(x):
    layer = layers.Normalization()
    layer.adapt(x)
    return layer


def estimated(cls, x, y=Y, **kwargs):
    return cls(max_iter=2, random_state=0).fit(x, y, **kwargs)


def axes():
    return Figure().add_subplot()


READERS = {
    "fit": lambda x: fitted(x).predict(X),
    "evaluate": lambda x: regressor().evaluate(x, Y, verbose=0),
    "predict": lambda x: regressor().predict([x]),
    "call": lambda x: regressor()(x),
    "targets": lambda x: stack(layers.Identity()).test_on_batch(X * 2, x),
    "layer": lambda x: layers.Add()([x, x]),
    "adapt": lambda x: adapted(x)(X),
    "windows": lambda x: next(iter(utils.timeseries_dataset_from_array(x, None, 2))),
    "op": lambda x: ops.sum(x, 0),
    "list": lambda x: ops.convert_to_tensor([x, x]),
    "constant": lambda x: graph.constant(x).eval(),
    "variable": lambda x: graph.Variable(x).numpy(),
    "loss": lambda x: losses.MeanSquaredError()(x, X * 2),
    "metric": lambda x: metrics.MeanAbsoluteError()(X * 2, x),
    "linear": lambda x: estimated(estimators.SGDRegressor, x).predict(x),
    "network": lambda x: estimated(estimators.MLPClassifier, x).predict_proba(x),
    "image": lambda x: pynet.image.relu(x),
    "plot": lambda x: plot.images(x, ax=axes()).images[0].get_array(),
}
COLUMN_READERS = {
    "input": lambda y: stack(layers.Identity(), shape=(1,)).predict(y),
    "inputs": lambda y: layers.Add()([y, y]),
    "targets": lambda y: fitted(X, y).predict(X),
    "weights": lambda y: fitted(X, sample_weight=y).predict(X),
    "adapt": lambda y: adapted(y).get_weights()[0],
    "windows": lambda y: next(iter(utils.timeseries_dataset_from_array(X, y, 2)))[1],
    "op": ops.sum,
    "setting": lambda y: layers.Rescaling(y)(X.T),
    "loss": lambda y: losses.MeanSquaredError()(X, X * 2, y),
    "its targets": lambda y: losses.mean_absolute_error(y, Y * 2),
    "metric": lambda y: metrics.Mean()(y, y),
    "to_categorical": utils.to_categorical,
    "regressor": lambda y: estimated(estimators.SGDRegressor, X, y).coef_,
    "its weights": lambda y: estimated(estimators.SGDRegressor, X, sample_weight=y).coef_,
    "plot": lambda y: plot.curves({"y": y}, ax=axes()).lines[0].get_ydata(),
}
DAY = datetime.datetime(2020, 1, 2)
STRANGERS = [
    (["1.5", "2.5", "#NUM!", "4"], "holds '#NUM!' at row 2"),
    (pa.array(["1", "b", "1", "b"]).dictionary_encode(), "holds 'b' at row 1"),
    ([DAY.date()] * 4, "holds 2020-01-02.* at row 0"),
    ([DAY] * 4, "holds 2020-01-02.* at row 0"),
    ([DAY.time()] * 4, "holds 00:00:00 at row 0"),
    ([DAY - DAY] * 4, "holds 0.* at row 0"),
]


@in_each_table
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_table_is_read_as_its_numbers_or_refused_for_a_value(read, make):
    assert_allclose(read(make(TABLE)), read(X), rtol=1e-6)
    for values, message in STRANGERS:
        with pytest.raises(TypeError, match=f"column 'mask', {message}"):
            read(make(pa.table(NUMBERS | {"mask": values})))


@in_each_column
@pytest.mark.parametrize("read", COLUMN_READERS.values(), ids=COLUMN_READERS)
def test_a_column_is_read_as_its_numbers_or_refused_for_a_value(read, make):
    for values in pa.array(Y), pa.array(Y).dictionary_encode(), pa.array(map(Decimal, Y.tolist())):
        assert_allclose(read(make(values)), read(Y), rtol=1e-6)
    for values, message in STRANGERS:
        with pytest.raises(TypeError, match=message):
            read(make(pa.array(values)))


@in_each_table
@pytest.mark.parametrize("name", NUMBERS)
def test_a_null_is_located(name, make):
    table = make(pa.table(NUMBERS | {name: NUMBERS[name].take([0, 1, None, 3])}))
    for reader in "fit", "predict", "targets", "adapt", "linear":
        with pytest.raises(ValueError, match=f"NaN at row 2, column '{name}'"):
            READERS[reader](table)


@in_each_table
def test_names_are_saved_and_matched_across_libraries(make, tmp_path):
    fitted(make(TABLE)).save(tmp_path / "model.pynet")
    model, layer = pynet.models.load_model(tmp_path / "model.pynet"), adapted(make(TABLE))
    assert model._columns["x", 0] == layer.columns == list(NUMBERS)
    estimator = estimated(estimators.SGDRegressor, make(TABLE))
    for other in TABLES.values():
        reordered = other(TABLE.select([2, 0, 1]))
        assert_array_equal(model.predict(reordered), model.predict(X))
        assert_array_equal(layer(reordered), layer(X))
        with pytest.raises(ValueError, match=r"lacks \['shape'\] and adds \['size'\]"):
            model.predict(other(TABLE.rename_columns(["size", "mask", "dtype"])))
        with pytest.raises(ValueError, match="feature names should match"):
            estimator.predict(reordered)


@in_each_table
def test_a_table_of_logs_is_drawn_by_column(make):
    logs = make(pa.table({"loss": [3, 2], "val_loss": [4.0, 3.5]}))
    for draw in plot.curves, plot.history:
        assert [x.get_ydata().tolist() for x in draw(logs, ax=axes()).lines] == [[3, 2], [4, 3.5]]


def test_names_that_are_not_text_are_matched():
    table = pd.DataFrame(X[:, :2], columns=[True, False])
    layer = adapted(table)
    assert_array_equal(layer(table.iloc[:, ::-1]), layer(table))
    assert_array_equal(layer(pl.DataFrame({"False": X[:, 1], "True": X[:, 0]})), layer(table))


@in_each_table
def test_large_integers_keep_their_digits(make):
    ids = {"a": [2**60 + 1], "b": pa.array([2**60 + 3], pa.uint64()), "c": [True], "d": [7.0]}
    ids["e"] = [Decimal(2**60 + 5)]
    x = pynet.Input((5,), dtype="int64")
    assert pynet.Model(x, x % 16).predict(make(pa.table(ids))).tolist() == [[1, 3, 1, 7, 5]]


@in_each_column
def test_labels_may_be_categories_of_text(make):
    labels = pa.array(["b", "a", "c", "b"]).dictionary_encode()
    assert estimated(estimators.SGDClassifier, X, make(labels)).classes_.tolist() == ["a", "b", "c"]
    cells = plot.confusion_matrix(make(labels), make(labels), ax=axes()).images[0].get_array()
    assert_array_equal(cells, np.diag([1, 2, 1]))
    with pytest.raises(ValueError, match="NaN"):
        estimated(estimators.SGDClassifier, X, make(labels.take([0, 1, None, 3])))


@in_each_column
def test_a_column_of_vectors_is_a_matrix(make):
    assert_array_equal(regressor().predict(make(pa.array(X.tolist()))), regressor().predict(X))


@in_each_table
def test_a_decision_boundary_hands_the_model_named_columns(make):
    model, table = stack(layers.Dense(2), shape=(2,)), TABLE.select([0, 2])
    model.fit(make(table), X[:, :2], verbose=0)
    given = [make(table), make(table.select([1, 0])), X[:, ::2]]
    named, swapped, plain = (
        plot.decision_boundary(model, x, resolution=8, ax=axes()) for x in given
    )
    assert (swapped.get_xlabel(), swapped.get_ylabel()) == ("dtype", "shape")
    assert_array_equal(named.images[0].get_array(), plain.images[0].get_array())
    assert_array_equal(swapped.images[0].get_array().swapaxes(0, 1), plain.images[0].get_array())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1.5, 2.5, "#NUM!"]], "'#NUM!' at row 0, column 2"),
        ([[1.5, None, "3"]], "'3' at row 0, column 2.*convert the text"),
        (np.array([[1.5, np.timedelta64(2, "D"), 3]], object), "2 days at row 0, column 1"),
        (pl.DataFrame({"a": [[1, 2, 3]]}), "column 'a', holds several numbers"),
        (pl.Series([{"a": DAY.date(), "b": 1, "c": 2}]), "must hold numbers"),
        (pl.LazyFrame(X), r"call its collect\(\)"),
    ],
)
def test_the_error_names_what_is_no_number(x, message):
    with pytest.raises(TypeError, match=message):
        regressor().predict(x)


def test_polars_integers_that_numpy_lacks():
    assert ops.sum(pl.Series([1, 2], dtype=pl.Int128)) == 3


def test_estimators_read_numerals_as_scikit_learn_does():
    text, numbers = (
        estimated(estimators.SGDRegressor, x) for x in (pd.DataFrame(X).astype(str), X)
    )
    assert_array_equal(text.coef_, numbers.coef_)
