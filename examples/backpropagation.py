"""Backpropagation is the chain rule: work it by hand on the smallest network, and compare."""

from pynet import graph, ops, plot

x, target = 0.5, 1.0
start = {"w1": 0.8, "b1": -0.2, "w2": -1.5, "b2": 0.4}
weights = w1, b1, w2, b2 = [graph.Variable(v, "float64", name=name) for name, v in start.items()]

# One input, one hidden unit and one output.
hidden = ops.sigmoid(w1 * x + b1)
output = ops.sigmoid(w2 * hidden + b2)
loss = (output - target) ** 2 / 2

# A sigmoid s has the slope s (1 - s). Each unit hands its error back through its weight.
output_error = (output - target) * output * (1 - output)
hidden_error = output_error * w2 * hidden * (1 - hidden)
by_hand = [hidden_error * x, hidden_error, output_error * hidden, output_error]

for weight, ours, graphs in zip(weights, by_hand, graph.grad(loss, weights), strict=True):
    print(f"dloss/d{weight.name}: by hand {ours:+.8f}, by graph.grad {graphs:+.8f}")

# Each activation puts its slope into that product. The sign's is zero, so nothing would learn.
left, right = plot.activations([ops.sign, "sigmoid", "tanh", "relu"], limits=(-2.5, 2.5))
left.set_title("Activations")
right.set_title("Their derivatives, from the graph")
left.figure.savefig("activations.png")
