"""Draw how a graph and a model are wired. This needs Graphviz's `dot` program."""

import matplotlib.pyplot as plt

import pynet
from pynet import graph, layers, plot

a = graph.placeholder((3, 5), name="a")
b = graph.placeholder((3, 5), name="b")
c = graph.placeholder((5, None), name="c")
flow = (a + b) @ c

model = pynet.Sequential([pynet.Input((2,), name="point")])
for units in (4, 2, 1):
    model.add(layers.Dense(units, activation="sigmoid"))

# `digraph` gives the Graphviz object, for SVG or a notebook. `diagram` draws it on axes.
print(plot.digraph(flow).source)
figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.6), width_ratios=(2, 1), layout="tight")
plot.diagram(flow, ax=left).set(title="The graph of (a + b) @ c", anchor="N")
plot.diagram(model, ax=right).set_title("A 2-4-2-1 network")
figure.savefig("diagrams.png")
