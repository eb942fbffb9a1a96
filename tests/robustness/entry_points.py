"""Every public way to hand arrays to pynet, by name."""

import inspect
from functools import partial
from unittest import mock

import numpy as np

import pynet
from pynet import (
    activations,
    backend,
    constraints,
    estimators,
    graph,
    image,
    initializers,
    layers,
    losses,
    metrics,
    ops,
    optimize,
    optimizers,
    random,
    regularizers,
    utils,
)
from pynet.models import profiling
from pynet.optimizers import schedules
from tests.layers.cases import DETERMINISTIC, STOCHASTIC, apply, unwrap
from tests.robustness.odd_arrays import Entry, function

ROWS, MATRIX, SQUARE, IMAGES = (5,), (5, 3), (3, 3), (2, 5, 5, 2)


def members(module, is_wanted):
    """Yield a module's public objects with their full names, each once whatever its aliases."""
    prefix, seen = module.__name__.removeprefix("pynet."), set()
    for name in sorted(module.__all__, key=lambda name: name.isupper()):
        if is_wanted(thing := getattr(module, name)) and thing not in seen:
            seen.add(thing)
            yield f"{prefix}.{name}", thing


def subclasses(module, base):
    return members(module, lambda x: isinstance(x, type) and issubclass(x, base) and x is not base)


# Functions.


def arrays_required(f):
    """Return the number of a function's required arguments, if all are arrays, and else 0."""
    required = [p for p in inspect.signature(f).parameters.values() if p.default is p.empty]
    names = "x", "x1", "x2", "y_true", "y_pred", "condition", "x_min", "x_max"
    return len(required) * all(p.name in names for p in required)


def shapes_for(name):
    """Return the shapes of the targets and the predictions of a loss or metric."""
    return [ROWS if "sparse" in name.lower() else MATRIX, MATRIX]


def plain_function(name, f):
    is_measure = name.startswith(("losses", "metrics"))
    return function(f, *(shapes_for(name) if is_measure else [SQUARE] * arrays_required(f)))


def with_settings(f, *settings, shape=SQUARE):
    return function(lambda x: f(x, *settings), shape)


FUNCTIONS = {
    name: plain_function(name, f)
    for module in (ops, activations, losses, metrics)
    for name, f in members(module, inspect.isfunction)
    if arrays_required(f)
} | {
    "ops.average_pool": with_settings(ops.average_pool, 2, shape=IMAGES),
    "ops.broadcast_to": with_settings(ops.broadcast_to, (2, 3, 3)),
    "ops.cast": with_settings(ops.cast, "float64"),
    "ops.concatenate": function(lambda *xs: ops.concatenate(xs), MATRIX, SQUARE),
    "ops.cond": function(lambda x: ops.cond(True, lambda: ops.exp(x), lambda: x), SQUARE),
    "ops.conv": function(ops.conv, IMAGES, (3, 3, 2, 2)),
    "ops.conv_transpose": function(ops.conv_transpose, IMAGES, (3, 3, 2, 2)),
    "ops.depthwise_conv": function(ops.depthwise_conv, IMAGES, (3, 3, 2, 2)),
    "ops.diff": function(ops.diff, SQUARE, keeps_type=True),
    "ops.dot_product_attention": function(ops.dot_product_attention, IMAGES, IMAGES, IMAGES),
    "ops.einsum": function(partial(ops.einsum, "ij,jk"), MATRIX, SQUARE),
    "ops.expand_dims": with_settings(ops.expand_dims, 1),
    "ops.fori_loop": function(partial(ops.fori_loop, 0, 2, lambda _, x: ops.sin(x)), SQUARE),
    "ops.full": function(partial(ops.full, (2, 3)), (3,)),
    "ops.full_like": with_settings(ops.full_like, 1),
    "ops.image.extract_patches": with_settings(ops.image.extract_patches, 2, shape=IMAGES),
    "ops.linspace": function(partial(ops.linspace, num=3), (3,), (3,)),
    "ops.max_pool": with_settings(ops.max_pool, 2, shape=IMAGES),
    "ops.moments": with_settings(ops.moments, 0),
    "ops.moveaxis": with_settings(ops.moveaxis, 0, 1),
    "ops.one_hot": with_settings(ops.one_hot, 3),
    "ops.pad": with_settings(ops.pad, 1, "reflect"),
    "ops.repeat": with_settings(ops.repeat, 2),
    "ops.reshape": with_settings(ops.reshape, (-1, 3)),
    "ops.roll": with_settings(ops.roll, 1),
    "ops.scan": function(partial(ops.scan, lambda h, x: (ops.logaddexp(h, x), ())), (3,), MATRIX),
    "ops.scatter": function(partial(ops.scatter, shape=SQUARE), (5, 1), MATRIX),
    "ops.scatter_update": function(ops.scatter_update, SQUARE, (5, 1), MATRIX),
    "ops.segment_sum": function(ops.segment_sum, MATRIX, ROWS),
    "ops.slice": function(partial(ops.slice, shape=(2, -1)), MATRIX, (2,)),
    "ops.slice_update": function(ops.slice_update, MATRIX, (2,), (2, 2)),
    "ops.softmax_cross_entropy": function(ops.softmax_cross_entropy, ROWS, MATRIX),
    "ops.split": with_settings(ops.split, 3),
    "ops.stack": function(lambda *xs: ops.stack(xs), SQUARE, SQUARE),
    "ops.swapaxes": with_settings(ops.swapaxes, 0, 1),
    "ops.take": function(partial(ops.take, axis=0), SQUARE, ROWS),
    "ops.take_along_axis": function(partial(ops.take_along_axis, axis=0), SQUARE, MATRIX),
    "ops.tile": with_settings(ops.tile, 2),
    "ops.top_k": with_settings(ops.top_k, 2),
    "image.convolve": function(image.convolve, (2, 5, 5), SQUARE),
    "image.max_pool": function(image.max_pool, (2, 5, 5)),
    "image.relu": function(image.relu, (2, 5, 5)),
    "random.bernoulli": function(partial(random.bernoulli, MATRIX), (3,)),
    "random.categorical": with_settings(random.categorical, 2),
    "random.dropout": with_settings(random.dropout, 0.5),
    "random.normal": function(partial(random.normal, MATRIX), (3,), (3,)),
    "random.shuffle": function(random.shuffle, MATRIX),
    "random.truncated_normal": function(partial(random.truncated_normal, MATRIX), (3,), (3,)),
    "random.uniform": function(partial(random.uniform, MATRIX), (3,), (3,)),
    "utils.pad_sequences": with_settings(utils.pad_sequences, 4, shape=MATRIX),
    "utils.to_categorical": with_settings(utils.to_categorical, 3, shape=ROWS),
    "utils.timeseries_dataset_from_array": function(
        lambda x, y: list(utils.timeseries_dataset_from_array(x, y, 2, batch_size=2)),
        MATRIX,
        MATRIX,
    ),
    "initializers.Constant": function(lambda x: initializers.Constant(x)(SQUARE), SQUARE),
}
# As in NumPy, narrow integers wrap around, a division by 0 gives 0, and booleans are no indices.
AS_IN_NUMPY = """add subtract multiply negative square power floor_divide mod dot einsum matmul
    outer tensordot take take_along_axis scatter scatter_update segment_sum slice slice_update"""
for name in AS_IN_NUMPY.split():
    FUNCTIONS[f"ops.{name}"] = FUNCTIONS[f"ops.{name}"]._replace(keeps_type=True)
for name in "ops.array", "ops.convert_to_numpy", "activations.linear":
    FUNCTIONS[name] = FUNCTIONS[name]._replace(takes_text=True)

# Graphs and optimization.


def fed(call):
    """Return an entry for `call(placeholder, output, updates, array)`."""

    def run(spared, array):
        x, total = graph.placeholder((None, 3)), spared(graph.Variable(np.zeros(3, "float32")))
        y = ops.take(np.arange(3.0, dtype="float32"), x)
        return call(x, y, {total: total + ops.sum(x, 0)}, array)

    return Entry(run, [MATRIX])


def assigned(method):
    def run(spared, value):
        getattr(spared(graph.Variable(np.full(SQUARE, 2.0))), method)(value)

    return Entry(run, [SQUARE])


def applied(optimizer):
    def run(spared, *gradients):
        weights = [spared(graph.Variable(np.ones(SQUARE, "float32"))) for _ in gradients]
        optimizer().apply_gradients(zip(gradients, weights, strict=True))

    return Entry(run, [SQUARE, SQUARE])


def taped(method):
    def run(x, *upstream):
        w = graph.Variable(np.ones(3))
        with pynet.GradientTape() as tape:
            y = ops.multiply(x, w)
        return getattr(tape, method)(y, w, *upstream)

    return run


def squared_error(w, x, y):
    return ops.sum((x @ w - y) ** 2)


def minimized(method, **kwargs):
    def run(start, *data):
        return optimize.minimize(squared_error, start, method, 2, data=data, **kwargs).values

    return function(run, (3,), MATRIX, ROWS)


SCHEDULES = [
    schedules.CosineDecay(0.1, 4),
    schedules.CosineDecayRestarts(0.1, 4),
    schedules.ExponentialDecay(0.1, 4, 0.5),
    schedules.InverseTimeDecay(0.1, 4, 0.5),
    schedules.PiecewiseConstantDecay([0], [0.1, 0.2]),
    schedules.PolynomialDecay(0.1, 4),
]
GRAPHS = {
    "graph.constant": function(lambda x: graph.constant(x).eval(), MATRIX),
    "graph.Variable": function(lambda x: graph.Variable(x).numpy(), MATRIX),
    "graph.Variable.assign": assigned("assign"),
    "graph.Variable.assign_add": assigned("assign_add"),
    "graph.Variable.assign_sub": assigned("assign_sub"),
    "graph.function": fed(lambda x, y, updates, a: graph.function([x], y, updates)(a)),
    "graph.Function": fed(lambda x, y, updates, a: graph.Function([x], [y], updates)(a)),
    "function": function(pynet.function(lambda a, b: ops.multiply(a, b)), MATRIX, (3,)),
    "GradientTape.gradient": function(taped("gradient"), MATRIX, MATRIX),
    "GradientTape.jacobian": function(taped("jacobian"), MATRIX),
    "graph.Tensor": function(
        lambda a, b: (a * graph.Variable(np.ones(3)) - b).eval(), MATRIX, (3,)
    ),
    "graph.Tensor.eval": fed(lambda x, y, updates, a: y.eval({x: a})),
    "backend.function": fed(lambda x, y, updates, a: backend.function([x], [y])([a])),
    "optimize.ewma": with_settings(optimize.ewma, 0.5, shape=MATRIX),
    "optimize.moving_average": with_settings(optimize.moving_average, 2, shape=MATRIX),
    "optimize.minimize": minimized(optimizers.SGD(0.01), batch_size=2, seed=0),
    "optimize.value_and_grad": function(optimize.value_and_grad(squared_error), (3,), MATRIX, ROWS),
    **{name: minimized(cls()) for name, cls in subclasses(optimize, optimize.searches.Search)},
    **{f"optimizers.schedules.{type(x).__name__}": function(x, ROWS) for x in SCHEDULES},
    **{
        f"{name}.apply_gradients": applied(cls)
        for name, cls in subclasses(optimizers, pynet.Optimizer)
    },
}

# Layers, losses and metrics, called on arrays.


def called(case):
    def run(spared, *arrays):
        layer = case.make(pynet)
        apply(layer, unwrap([pynet.Input(shape) for shape in case.shapes]))
        return apply(spared(layer), unwrap(list(arrays)), training=True)

    return Entry(run, [(2, *shape) for shape in case.shapes])


def stepped(cell, states):
    def run(spared, x, *given):
        return spared(built(cell(3)))(x, list(given))[0]

    return Entry(run, [MATRIX] * (1 + states))


def merged(merge):
    settings = {"axes": 1} if merge is layers.dot else {}
    return function(lambda *xs: merge(list(xs), **settings), MATRIX, MATRIX)


def measured(name, cls):
    def run(spared, *arrays):
        metric = cls(losses.mean_squared_error) if cls is metrics.MeanMetricWrapper else cls()
        metric.update_state(*map(np.ones, shapes))
        spared(metric).update_state(*arrays)
        return metric.result()

    shapes = [ROWS] if cls in (metrics.Mean, metrics.Sum) else shapes_for(name)
    shapes = [*shapes, ROWS]
    return Entry(run, shapes)


def built(layer):
    layer.build((None, 3))
    return layer


def adapted(spared, x):
    spared(built(layers.Normalization())).adapt(x)


def set_weights(spared, *weights):
    spared(built(layers.Dense(3))).set_weights(weights)


ONES = np.ones(MATRIX, "float32")
PARTS = {
    **{f"layers.{case.name}": called(case) for case in reversed(DETERMINISTIC + STOCHASTIC)},
    **{name: merged(f) for name, f in members(layers, inspect.isfunction) if f is not layers.Input},
    "layers.GRUCell": stepped(layers.GRUCell, 1),
    "layers.LSTMCell": stepped(layers.LSTMCell, 2),
    "layers.SimpleRNNCell": stepped(layers.SimpleRNNCell, 1),
    "layers.StackedRNNCells": stepped(lambda n: layers.StackedRNNCells([layers.GRUCell(n)]), 1),
    "layers.GRU(initial_state, mask)": function(
        lambda h, mask: layers.GRU(3)(np.ones((5, 3, 2)), initial_state=h, mask=mask),
        MATRIX,
        MATRIX,
    ),
    "layers.Lambda": function(lambda x: layers.Lambda(ops.exp)(x), MATRIX),
    "layers.Layer.set_weights": Entry(set_weights, [SQUARE, (3,)]),
    "layers.Layer.add_state": function(lambda x: layers.Layer().add_state(x, "x").numpy(), (3,)),
    "layers.Embedding(weights)": function(lambda w: layers.Embedding(3, 3, weights=w)([0]), SQUARE),
    "layers.Normalization.adapt": Entry(adapted, [MATRIX]),
    "layers.Normalization(mean, variance)": function(
        lambda *moments: layers.Normalization(-1, *moments)(ONES), (3,), (3,)
    ),
    "layers.Rescaling(scale, offset)": function(
        lambda *settings: layers.Rescaling(*settings)(ONES), (3,), (3,)
    ),
    **{
        name: function(cls(), *shapes_for(name), ROWS)
        for name, cls in subclasses(losses, losses.Loss)
    },
    **{
        f"{name}.update_state": measured(name, cls)
        for name, cls in subclasses(metrics, pynet.Metric)
    },
    **{
        name: function(cls(), SQUARE)
        for name, cls in subclasses(constraints, constraints.Constraint)
    },
    **{
        name: function(cls(0.1), SQUARE)
        for name, cls in subclasses(regularizers, regularizers.Regularizer)
    },
}

# Models.

STACKS = {
    "dense": ((3,), lambda: [layers.Dense(4), layers.BatchNormalization()]),
    "convolutional": ((5, 5, 2), lambda: [layers.Conv2D(2, 2), layers.MaxPooling2D()]),
    "embedding": ((2,), lambda: [layers.Embedding(3, 4)]),
}


class Batches(utils.PyDataset):
    def __init__(self, *batch):
        self.batch = batch

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.batch


def validated(model, x, y, weights):
    rows = np.ones((5, *model.input_shape[1:]))
    return model.fit(rows, np.ones(5), validation_data=(x, y, weights), verbose=0).history


def profiled(model, x, y):
    with mock.patch.object(profiling, "_SECONDS", 0):
        return model.profile(x, y).rows


TRAINING = {
    "Model.fit": lambda model, x, y, w: model.fit(x, y, 2, sample_weight=w, verbose=0).history,
    "Model.fit(validation_data)": validated,
    "utils.PyDataset": lambda model, *batch: model.fit(Batches(*batch), verbose=0).history,
    "Model.train_on_batch": pynet.Model.train_on_batch,
    "Model.evaluate": lambda model, x, y, w: model.evaluate(x, y, 2, 0, w),
    "Model.test_on_batch": pynet.Model.test_on_batch,
}
INFERENCE = {
    "Model": lambda model, x: model(x),
    "Sequential": lambda model, x: model(x, training=True),
    "Model.predict": lambda model, x: model.predict(x, 2, verbose=0),
    "Model.predict_on_batch": pynet.Model.predict_on_batch,
    "Model.predict_classes": lambda model, x: model.predict_classes(x, verbose=0),
    "Model.jacobian": pynet.Model.jacobian,
}


def on_model(kind, call, *others):
    shape, stack = STACKS[kind]

    def run(spared, *arrays):
        head = layers.Flatten(), layers.Dense(3, "softmax")
        model = pynet.Sequential([pynet.Input(shape), *stack(), *head])
        model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
        result = call(spared(model), *arrays)
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
        return result

    return Entry(run, [(5, *shape), *others])


def on_network(call, *shapes):
    def run(spared, *arrays):
        spared((network := pynet.NeuralNetwork([3, 2, 3])).model)
        return call(network, *arrays)

    return Entry(run, list(shapes))


MODELS = {
    **{name: on_model("dense", call, ROWS, ROWS) for name, call in TRAINING.items()},
    **{name: on_model("dense", call) for name, call in INFERENCE.items()},
    **{
        f"{name}({kind})": on_model(kind, *call)
        for kind in ("convolutional", "embedding")
        for name, call in [
            ("Model.fit", (TRAINING["Model.fit"], ROWS, ROWS)),
            ("Model.train_on_batch", (pynet.Model.train_on_batch, ROWS, ROWS)),
            ("Model.predict", (INFERENCE["Model.predict"],)),
        ]
    },
    "Model.profile": on_model("dense", profiled, ROWS),
    "NeuralNetwork.fit": on_network(lambda network, *data: network.fit(*data, 2), MATRIX, MATRIX),
    "NeuralNetwork.predict": on_network(pynet.NeuralNetwork.predict, MATRIX),
    "NeuralNetwork.decision_function": on_network(pynet.NeuralNetwork.decision_function, MATRIX),
}

# Estimators.


def estimating(cls, method):
    def run(spared, *arrays):
        settings = {"loss": "log_loss"} if cls is estimators.SGDClassifier else {}
        estimator = cls(max_iter=2, random_state=0, **settings)
        if method != "fit":
            estimator.fit(np.eye(4, 3), [0, 1, 0, 1])
        result = getattr(estimator, method)(*arrays)
        return estimator.predict(np.eye(3)) if result is estimator else result

    return Entry(run, [MATRIX, ROWS] if "fit" in method else [MATRIX], takes_text=True)


METHODS = "fit", "partial_fit", "predict", "decision_function", "predict_proba", "predict_log_proba"
ESTIMATORS = {
    f"{name}.{method}": estimating(cls, method)
    for name, cls in members(estimators, callable)
    for method in METHODS
    if hasattr(cls, method)
}
