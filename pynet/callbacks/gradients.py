"""A look at the gradients."""

from pynet.callbacks.base import Callback


class GradientNorms(Callback):
    """Adds the norm of each layer's gradient, before any clipping, to the logs of `fit`.

    The step computes them itself, as means over the batches, named `<layer>_gradient_norm`.

    >>> model = pynet.Sequential([pynet.layers.Dense(1, kernel_initializer="zeros", name="top")])
    >>> model.compile("sgd", "mse")
    >>> history = model.fit([[0]], [1], callbacks=[pynet.callbacks.GradientNorms()], verbose=0)
    >>> history.history
    {'loss': [1.0], 'top_gradient_norm': [2.0]}
    """
