"""A training step that differs from an earlier one only in its variables takes that one's plan."""

import gc
import weakref

import numpy as np
import pytest

import pynet
from pynet import graph, layers, ops
from pynet.compiler import cpu, reuse
from tests.training.common import assert_same_bits, classification, classifier, refused, stack


@pytest.fixture
def plans(monkeypatch):
    made, make_plan = [], cpu.make_plan
    monkeypatch.setattr(cpu, "make_plan", lambda *a: made.append(None) or make_plan(*a))
    return made


def test_a_second_model_is_not_planned_and_trains_alike_and_apart(plans):
    first, second = classifier(optimizer="adam"), classifier(optimizer="adam")
    first.fit(*classification(), verbose=0)
    trained, count = first.get_weights(), len(plans)
    second.fit(*classification(), verbose=0)
    assert len(plans) == count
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


def test_errors_and_profiles_name_the_new_model(plans):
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


def test_a_step_with_a_large_constant_is_not_kept():
    total = graph.Variable(np.zeros(5000))
    graph.function([], (), {total: total + np.ones(5000)})()
    assert not reuse._entries
