"""Diagrams of graphs and models."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import pynet
from pynet import graph, layers, plot
from tests.plot.reading import needs_dot


def wiring(subject):
    """Return each node's lines, and the edges between the nodes' first lines."""
    source = plot.digraph(subject).source
    nodes = {
        n: text.split(r"\n") for n, text in re.findall(r'(n\d+) \[label="?([^"]*?)"? fill', source)
    }
    edges = [f"{nodes[a][0]}>{nodes[b][0]}" for a, b in re.findall(r"(n\d+) -> (n\d+)", source)]
    return list(nodes.values()), sorted(edges)


def stack():
    return pynet.Sequential([pynet.Input((2,), name="x"), layers.Dense(4, "tanh", name="hidden")])


def test_a_graph_shows_each_node_once_with_its_type_and_shape():
    a, w = graph.placeholder((3, 5), name="a"), graph.Variable(np.ones((5, 2), "f"), name="w")
    total = a + a
    nodes, edges = wiring([total @ w, total * 2.5])
    assert edges == ["2.5>multiply", "a>add", "a>add", "add>matmul", "add>multiply", "w>matmul"]
    assert len(nodes) == 6
    assert ["matmul", "float32 (3, 2)"] in nodes


def test_a_model_shows_its_layers_and_not_their_insides():
    nodes, edges = wiring(stack())
    assert nodes == [["x", "(None, 2)"], ["hidden", "Dense, tanh", "(None, 4)"]]
    assert edges == ["x>hidden"]


def test_branches_shared_layers_and_plain_operations():
    a, b, unused = (pynet.Input((2,), name=name) for name in ("a", "b", "unused"))
    twin = layers.Dense(2, name="twin")
    merged = layers.Add(name="sum")([twin(a), -twin(b)])
    nodes, edges = wiring(pynet.Model([a, b, unused], merged))
    assert edges == ["a>twin", "b>twin", "negative>sum", "twin>negative", "twin>sum"]
    assert len(nodes) == 7


def test_a_model_over_a_part_of_another_starts_at_its_own_input():
    hidden = stack().output
    assert wiring(pynet.Model(hidden, layers.ReLU(name="top")(hidden)))[1] == ["hidden>top"]


def test_a_layer_with_two_outputs_is_one_node():
    x = pynet.Input((2,), name="x")
    first, second = layers.Lambda(lambda v: [v, -v], name="both")(x)
    assert wiring(first + second)[1] == ["both>add", "both>add", "x>both"]


def test_a_subclass_is_drawn_through_its_call():
    class Doubled(pynet.Model):
        def __init__(self):
            super().__init__()
            self.inner = layers.Dense(2, name="inner")

        def call(self, x):
            return x + self.inner(x)

    model, x = Doubled(), pynet.Input((2,), name="x")
    for subject in model.call(x), pynet.Model(x, model.call(x)):
        assert wiring(subject)[1] == ["inner>add", "x>add", "x>inner"]


def test_a_long_chain_needs_no_recursion():
    x = graph.placeholder()
    for _ in range(3000):
        x = -x
    assert len(wiring(x)[1]) == 3000


@needs_dot
@pytest.mark.parametrize(
    "name",
    ["<b>bold</b>", "<", "{a|<p>b}", 'say "hi"', r"\N \l", "end\\", '\\"', "&amp; &#65;", "é:π"],
)
def test_names_stay_text(name):
    model = pynet.Sequential([pynet.Input((2,)), layers.Dense(1, name=name)])
    for subject in model, graph.placeholder(name=name):
        svg = ElementTree.fromstring(plot.digraph(subject).pipe("svg"))
        assert name in [text.text for text in svg.iterfind(".//{*}text")]


@needs_dot
def test_a_diagram_runs_down_or_across():
    down, across = (
        plot.diagram(stack(), horizontal=h).images[0].get_array() for h in (False, True)
    )
    assert down.shape[0] > down.shape[1]
    assert across.shape[0] < across.shape[1]
    assert np.ptp(down) > 0.9


def test_a_missing_dot_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"`dot`.*install graphviz"):
        plot.diagram(stack())


def test_what_has_no_wiring_is_refused():
    with pytest.raises(ValueError, match="not connected to an Input"):
        plot.digraph(pynet.Sequential([layers.Dense(1)]))
    with pytest.raises(TypeError, match="a model or tensors"):
        plot.digraph(np.ones(2))
