"""A training step that differs from an earlier one only in its variables takes that one's plan."""

import gc
import weakref

import numpy as np

import pynet
from pynet import graph, layers, ops
from tests.training.common import assert_same_bits, classification, classifier, refused, stack


def test_a_second_model_is_not_planned_and_trains_alike_and_apart(plans_made):
    first, second = classifier(optimizer="adam"), classifier(optimizer="adam")
    first.fit(*classification(), verbose=0)
    trained, count = first.get_weights(), len(plans_made)
    second.fit(*classification(), verbose=0)
    assert len(plans_made) == count
    assert_same_bits(second.get_weights(), trained)
    assert_same_bits(first.get_weights(), trained)


def test_graphs_that_differ_at_all_keep_their_own_plans():
    steps = [
        (lambda a, b: {a: a - b}, [2, 3]),
        (lambda a, b: {b: a - b}, [5, 2]),
        (lambda a, b: {a: b - a}, [-2, 3]),
        (lambda a, b: {a: a - a}, [0, 3]),
        (lambda a, b: {a: a * 2}, [10, 3]),
        (lambda a, b: {a: a * 3}, [15, 3]),
        (lambda a, b: {a: a + 3}, [8, 3]),
    ]
    for updates, expected in steps * 2:
        a, b = graph.Variable(5.0), graph.Variable(3.0)
        graph.function([], (), updates(a, b))()
        assert [float(a), float(b)] == expected


def test_errors_and_profiles_name_the_new_model(plans_made):
    x, y = classification()
    for name in "first", "second":
        model = stack(layers.Dense(3, "softmax", name=name), loss="sparse_categorical_crossentropy")
        assert set(model.profile(x, y, batch_size=32)) & {"first", "second"} == {name}
        with refused(model, "row 5"):
            model.fit(np.where(x == x[5, 1], np.nan, x), y, verbose=0)


def test_a_plan_keeps_no_weights_alive():
    ids, table = graph.placeholder((None,), "int64"), pynet.graph.Variable(np.ones((9, 2)))
    graph.function([ids], (), {table: table + ops.sum(ops.take(table, ids, axis=0))})([1])
    storage = weakref.ref(table.storage)
    del table
    gc.collect()
    assert storage() is None


def test_a_plan_takes_arrays_as_arguments_and_keeps_none(plans_made):
    total = graph.Variable(np.zeros(5000))
    for step in 2.0, 3.0:
        constant = graph.constant(np.full(5000, step))
        graph.function([], (), {total: total + constant})()
    assert len(plans_made) == 1
    assert set(total.numpy()) == {5}
    value = weakref.ref(constant.op.value)
    del constant
    gc.collect()
    assert value() is None


def test_constants_that_were_equal_may_part(plans_made):
    x = graph.placeholder((3,))
    for a, b in (2.0, 2.0), (2.0, 3.0), (5.0, 4.0), (7.0, 7.0), (1.0, 0.0), (-0.0, np.inf):
        found = graph.function([x], [x * a, x * b])(np.ones(3))
        assert [y[0] for y in found] == [a, b]
    assert len(plans_made) == 4
