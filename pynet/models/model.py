"""The front through which users build, train and run models. The work is done in `training`."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, cast

from numpy import ndarray

from pynet import _tree, config, optimizers, random
from pynet._formats import Path
from pynet._tracebacks import hide_frames, hides_frames
from pynet._typing import Array, Nested
from pynet.callbacks.base import CallbackList, Callbacks, History, as_list
from pynet.compiler import check_device
from pynet.data.ports import Ports
from pynet.data.sources import ALL_ROWS, DEFAULT_BATCH_SIZE, Batching, optional_count
from pynet.data.streams import is_stream, unpack_x_y_sample_weight
from pynet.graph import Tensor
from pynet.ir import tracing
from pynet.ir.leaves import as_tensor
from pynet.ir.tracing import is_built_in
from pynet.layers.base import Layer
from pynet.layers.calls import placeholders_for, shapes_of
from pynet.layers.recurrent import RNN
from pynet.metrics.base import Metric
from pynet.models import description, files, profiling
from pynet.models import steps as stepping
from pynet.models.jacobian import jacobian
from pynet.models.network import Network, ports_of, unwrapped
from pynet.models.summary import summarize
from pynet.training import fit as fitting
from pynet.training import loop
from pynet.training.accumulator import Logs
from pynet.training.adapters import Data
from pynet.training.forward import Tracer
from pynet.training.objective import Objective, all_metrics, own_metrics
from pynet.training.predict import Predictor
from pynet.training.step import has_own_steps
from pynet.training.strategy import Strategy
from pynet.training.trainer import Trainer


def _remembers_arguments(compile: Callable[..., Any]) -> Callable[..., Any]:
    """Keep what a subclass's `compile` was given, so that a loaded model can be given it again."""

    @hides_frames
    @functools.wraps(compile)
    def wrapper(self: "Model", *args: Any, **kwargs: Any) -> Any:
        result = compile(self, *args, **kwargs)
        if self._trainer is not None:
            self._trainer.own_arguments = args, kwargs
        return result

    return wrapper


class Model(Layer):
    """Layers that can be trained and run on data.

    `Model(inputs, outputs)` holds the layers between those tensors, each of which may be one
    tensor, a list or a dict. A subclass instead keeps layers as attributes and defines `call`.

    >>> inputs = pynet.Input((4,))
    >>> model = pynet.Model(inputs, inputs + pynet.layers.Dense(4, "relu")(inputs))
    >>> model.predict(np.ones((10, 4))).shape
    (10, 4)
    """

    # Only a model of connected tensors has these. A subclass may use the names for its own ends.
    inputs: list[Tensor]
    outputs: list[Tensor]
    input_shape: Any
    output_shape: Any
    output_names: list[str]

    _not_settings = Layer._not_settings | {"history", "run_eagerly", "stop_training"}
    _argument_aliases = (*Layer._argument_aliases, "inputs", "outputs")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "compile" in vars(cls):
            cls.compile = _remembers_arguments(cls.compile)  # type: ignore[method-assign]

    def __init__(self, inputs: Nested = None, outputs: Nested = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.history: History | None = None
        self.stop_training = False
        """A callback sets this to end `fit`."""
        self._layers: list[Layer] = []
        self._ports: tuple[Ports, Ports] | None = None
        """The inputs and the outputs, if they are connected."""
        self._was_called = False
        self._tracer = Tracer(self, random.SeedGenerator(name=f"{self.name}/noise"))
        self._state.append(self._tracer.generator.state)
        self._shuffles = self.add_state([random.new_seed(), 0], "shuffles")
        self._predictor = Predictor(self._tracer)
        self._trainer: Trainer | None = None
        if inputs is not None or outputs is not None:
            self._connect(inputs, outputs)
            self._layers = cast(Network, self._network).layers
            if not self.trainable:
                self.trainable = False

    # Structure.

    def _connect(self, inputs: Nested, outputs: Nested, binding: bool = True) -> None:
        """Take on the layers between these tensors. If `binding`, data must fit the inputs."""
        first, last = self._ports = ports_of(inputs, "input"), ports_of(outputs, "output")
        vars(self).pop("_network", None)
        self.built, self.inputs, self.outputs = True, list(first.tensors), list(last.tensors)
        self.input_shape = shapes_of(self.input)
        self.output_shape = shapes_of(self.output)
        self._tracer.output_names = self.output_names = last.names
        self._declared_inputs = first if binding else None
        if any(x.dtype == "float64" for x in self.inputs):
            self.dtype = "float64"

    @functools.cached_property
    def _network(self) -> Network | None:
        return self._ports and Network(*self._ports)

    def build(self, input_shape: Any) -> None:
        if type(self).build is Model.build and not self._was_called:  # else the call builds it
            with tracing.Trace():
                self(placeholders_for(input_shape, self.dtype, self._is_stateful))

    def _build_and_call(self, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._was_called = True
        return super()._build_and_call(inputs, args, kwargs)

    def _run_call(self, /, *args: Any, **kwargs: Any) -> Any:
        # A model's built-in `call` reaches a subclass's code only through its layers.
        if is_built_in(getattr(self.call, "__func__", self.call)):
            return self.call(*args, **kwargs)
        return super()._run_call(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        if self._network is None:
            raise NotImplementedError(
                "a Model needs inputs and outputs, or a subclass that defines call"
            )
        return unwrapped(self._network.run(*args, **kwargs))

    def _run_on_arrays(
        self, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any], is_eager: bool
    ) -> Any:
        return self._predictor.call(inputs, args, kwargs, is_eager or self._tracer.is_eager)

    def _as_input(self, value: Any) -> Tensor:
        return super()._as_input(value) if self._ports is None else as_tensor(value)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside this model."""
        return self._members(Layer)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Return the layer with that name, or at that position in `layers`."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("get_layer: give either a name or an index")
        for position, layer in enumerate(layers):
            if layer.name == name or index in (position, position - len(layers)):
                return layer
        wanted, names = index if name is None else name, [layer.name for layer in layers]
        raise ValueError(f"get_layer: there is no layer {wanted!r} among {names}")

    @property
    def input(self) -> Any:
        return unwrapped(self._ports[0].structure) if self._ports else super().input

    @property
    def output(self) -> Any:
        return unwrapped(self._ports[1].structure) if self._ports else super().output

    def summary(
        self,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
    ) -> None:
        """Print each layer with its output shape and its number of parameters."""
        (print_fn or print)(summarize(self, expand_nested, show_trainable))

    def get_config(self) -> dict[str, Any]:
        if type(self).__init__ is not Model.__init__ or self._network is None:
            return description.with_network(super().get_config(), self._network)
        return {"name": self.name, "trainable": self.trainable} | description.describe(
            self._network
        )

    @classmethod
    def from_config(
        cls, settings: Mapping[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        with config.custom_object_scope(custom_objects):
            if description.has_network(settings):
                return cast(Self, description.make_model(cls, settings))
            return super().from_config(settings)

    # Training.

    @hides_frames
    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
        *,
        device: str | None = None,
    ) -> None:
        """Choose the optimizer, the losses and the metrics, by name, function or object.

        With several outputs, give lists in their order or dicts by their names. Only
        `weighted_metrics` follow sample and class weights. A `device` becomes the model's.
        With `run_eagerly`, your code runs for each batch, on tensors that have values. Keras's
        three hints after it change nothing.
        """
        config.check_count("compile: steps_per_execution", steps_per_execution)
        config.check_choice("compile: jit_compile", jit_compile, "auto", True, False, None)
        config.check_choice("compile: auto_scale_loss", auto_scale_loss, True, False)  # for float16
        device = self.device if device is None else check_device("compile", device)
        objective = Objective(loss, loss_weights, metrics, weighted_metrics)
        if self._ports is not None and not has_own_steps(self):
            objective.check(self._ports[1])
        if optimizer is None and tracing.overrides(self, "train_step"):
            optimizer = "rmsprop"  # the step has others
        self._train_with(optimizers.get(optimizer), objective)
        self.device, self.run_eagerly = device, run_eagerly

    def _train_with(self, optimizer: optimizers.Optimizer, objective: Objective) -> None:
        earlier = self._trainer
        if earlier is not None and earlier.is_training:
            raise RuntimeError(
                "compile cannot be called during training. Changes to `trainable` and to the "
                "learning rate take effect without it."
            )
        state = earlier.state if earlier and earlier.optimizer is optimizer else optimizer.claim()
        self._trainer = Trainer(self, self._tracer, self._shuffles, optimizer, state, objective)
        self._changed()

    @property
    def run_eagerly(self) -> bool:
        """Whether the model's code runs for each batch, with values to look at. It can be set."""
        return self._tracer.is_eager

    @run_eagerly.setter
    def run_eagerly(self, value: bool) -> None:
        self._tracer.is_eager = bool(value)

    @property
    def device(self) -> str:
        """Where `fit`, `evaluate` and `predict` compute: "cpu" or "cuda". It can be set."""
        return self._tracer.device

    @device.setter
    def device(self, device: str) -> None:
        if device != self.device:
            self._tracer.device = check_device("model.device", device)
            self._changed()

    def _compiled(self) -> Trainer:
        if self._trainer is None:
            is_own = tracing.overrides(self, "compile")
            cure = (
                "its compile must call super().compile()"
                if is_own
                else "call model.compile(optimizer, loss)"
            )
            raise RuntimeError(f'model "{self.name}" must be compiled first: {cure}')
        return self._trainer

    @property
    def optimizer(self) -> optimizers.Optimizer:
        """The optimizer, with this model's state."""
        if self._trainer is None:
            raise AttributeError(f'model "{self.name}" has no optimizer until it is compiled')
        return self._trainer.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        earlier = self._trainer
        objective = earlier.objective if earlier else Objective(None, None, None, None)
        self._train_with(optimizers.get(optimizer), objective)
        self._compiled().own_arguments = earlier.own_arguments if earlier else None

    @property
    def loss(self) -> Any:
        """The `loss` that `compile` was given, unless a subclass has taken the name for itself."""
        if "loss" in vars(self):
            return vars(self)["loss"]
        if self._trainer is None:
            raise AttributeError(f'model "{self.name}" has no loss until it is compiled')
        return self._trainer.objective.given_loss

    @loss.setter
    def loss(self, value: Any) -> None:
        if vars(self).get("_trainer") is not None and "loss" not in vars(self):
            raise AttributeError("to change a model's loss, call compile(model.optimizer, loss)")
        vars(self)["loss"] = value

    def reset_metrics(self) -> None:
        """Forget the metrics' totals. Each epoch, evaluation and single batch does so anyway."""
        for metric in self.metrics:
            metric.reset_state()

    def reset_states(self) -> None:
        """Set the states of its stateful layers to zero, before other sequences begin."""
        for layer in self.walk():
            if isinstance(layer, RNN):
                layer.reset_state()

    @property
    def named_metrics(self) -> dict[str, Metric]:
        """The loss and the metrics by their names in the logs, once the model has seen data."""
        return all_metrics(self, self._trainer.objective) if self._trainer else {}

    @property
    def metrics(self) -> list[Any]:
        """The objects behind `metrics_names`. In a step, those of `compile` are one entry."""
        if tracing.current() is None or self._trainer is None:
            return list(self.named_metrics.values())
        objective, own = self._trainer.objective, own_metrics(self)
        total = [] if any(metric.name == "loss" for metric in own) else [objective.total]
        return [*total, *[self.compiled_metrics] * objective.needs_targets, *own]

    @property
    def compiled_metrics(self) -> stepping.CompiledMetrics:
        """The metrics that `compile` was given, with one `update_state` and `result` for all."""
        return stepping.CompiledMetrics(self)

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        is_own = self._trainer is not None and has_own_steps(self)
        return list(self._compiled().log_names if is_own else self.named_metrics)

    # The step. A subclass may replace any of these methods. They are traced, like `call`.

    @hides_frames
    def train_step(self, data: Nested) -> Logs:
        """Make one update from a batch, and return the logs.

        The batch is x, `(x, y)` or `(x, y, sample_weight)`, as it was given to `fit`. In the logs,
        a metric's `result()` is a running figure, and any other value is averaged over the rows.
        """
        return cast(Logs, stepping.run(stepping.train_step, self, data))

    @hides_frames
    def test_step(self, data: Nested) -> Logs:
        """Return the logs for a batch of `evaluate` or of validation."""
        return cast(Logs, stepping.run(stepping.test_step, self, data))

    @hides_frames
    def predict_step(self, data: Nested) -> Any:
        """Return what `predict` gives for a batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    @hides_frames
    def compute_loss(
        self,
        x: Nested = None,
        y: Nested = None,
        y_pred: Nested = None,
        sample_weight: Nested = None,
        training: bool = True,
    ) -> Any:
        """Return the sum of the compiled losses and of `losses`."""
        return stepping.run(stepping.compute_loss, self, y, y_pred, sample_weight, self.losses)

    def compiled_loss(
        self,
        y: Nested,
        y_pred: Nested,
        sample_weight: Nested = None,
        regularization_losses: Any = None,
    ) -> Any:
        """Return the sum of the compiled losses and of the given terms, and log it as "loss"."""
        terms = list(regularization_losses or ())
        return stepping.run(stepping.tracked_loss, self, y, y_pred, sample_weight, terms)

    @hides_frames
    def compute_metrics(
        self, x: Nested, y: Nested, y_pred: Nested, sample_weight: Nested = None
    ) -> Logs:
        """Add a batch to the compiled metrics, and return `get_metrics_result()`."""
        self.compiled_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def get_metrics_result(self) -> Logs:
        """Return the result of each metric, the loss among them, by its name."""
        return tracing.effect(stepping.results, self)

    @hides_frames
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, Any] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Iterable[int] = 1,
        strategy: Strategy | None = None,
    ) -> History:
        """Train from epoch `initial_epoch` up to `epochs`, in batches of 32 by default.

        x and y are arrays, DataFrames or lists, or lists or dicts of them. Or x alone yields
        batches `(x, y)` or `(x, y, sample_weight)`, as `validation_data` may too.
        `validation_split` holds out the last rows. `verbose` is 0 for silence, 1 for a bar and a
        line for each epoch, or 2 for the lines alone. x may be a SciPy sparse matrix, and
        `strategy` one of `pynet.parallel`'s. A stateful model's rows are never shuffled.

        >>> model = pynet.Sequential([pynet.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> history = model.fit([[0], [1], [2]], [1, 3, 5], epochs=2000, verbose=0)
        >>> model.predict([[10]]).round(1)
        array([[21.]], dtype=float32)
        """
        trainer = self._compiled()
        size = optional_count("fit: batch_size", batch_size)
        steps = optional_count("fit: steps_per_epoch", steps_per_epoch)
        self._make_states(x, size or DEFAULT_BATCH_SIZE)
        shuffler = trainer.shuffle if shuffle and not self._is_stateful else None
        batching = Batching(size, steps, shuffler, cycles=True)
        held_batching = Batching(
            optional_count("fit: validation_batch_size", validation_batch_size) or size,
            optional_count("fit: validation_steps", validation_steps),
        )
        holdout = fitting.Holdout(validation_data, validation_split, held_batching, validation_freq)
        first = config.check_count("fit: initial_epoch", initial_epoch, 0)
        span = range(first, config.check_count("fit: epochs", epochs, 0))
        data = Data(x, y, sample_weight)
        return fitting.fit(
            trainer, data, batching, holdout, span, class_weight, callbacks, verbose, strategy
        )

    @hides_frames
    def profile(self, x: Any, y: Any = None, batch_size: int | None = None) -> profiling.Profile:
        """Return where the time of a training step goes, by layer. The model is left as it was."""
        return profiling.profile(self._compiled(), Data(x, y), batch_size)

    @hides_frames
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of the loss and the metrics, on data as `fit` takes it."""
        data, batching = Data(x, y, sample_weight), _batching("evaluate", batch_size, steps)
        self._make_states(x, batching.size or DEFAULT_BATCH_SIZE)
        logs = fitting.evaluate(self._compiled(), data, batching, callbacks, verbose)
        return _results(logs, return_dict)

    @hides_frames
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Make one update on these rows. Return their loss and metrics from before it."""
        trainer, data = self._compiled(), Data(x, y, sample_weight)
        self._make_states(x)
        with trainer.training(may_nest=True):
            examples = trainer.examples("train_on_batch", data, True, class_weight)
            return _results(loop.train_on_batch(trainer, examples), return_dict)

    @hides_frames
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Return the loss and metrics of these rows, taken as one batch."""
        return self.evaluate(x, y, ALL_ROWS, 0, sample_weight, return_dict=return_dict)

    # Inference.

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Any:
        """Return the outputs for each row of x, which may also yield batches."""
        try:
            if not self.built:
                self._make_states(x, _batching("predict", batch_size, 1).size or DEFAULT_BATCH_SIZE)
            by_batch = callbacks or steps is not None or self._tracer.is_eager
            if by_batch or (type(x) is not ndarray and is_stream(x, None)):
                params = {"epochs": 1, "steps": steps, "verbose": verbose}
                hooks = CallbackList(as_list(callbacks), self, params)
                batching = _batching("predict", batch_size, steps)
                return self._predictor.predict_by_batch(x, batching, hooks)
            return self._predictor.predict(
                x, optional_count("predict: batch_size", batch_size), verbose
            )
        except Exception as error:
            hide_frames(error)
            raise

    def predict_on_batch(self, x: Any) -> Any:
        """Return the outputs for these rows, taken as one batch."""
        try:
            return self.predict(x, ALL_ROWS, 0)
        except Exception as error:
            hide_frames(error)
            raise

    @hides_frames
    def predict_classes(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto"
    ) -> Array:
        """Return the likeliest class of each row. With a single unit, that is 0 or 1."""
        losses = _tree.flatten(self._trainer.objective.loss) if self._trainer else [None]
        size = optional_count("predict_classes: batch_size", batch_size)
        return self._predictor.classes(x, size, verbose, losses[0])

    @hides_frames
    def jacobian(self, x: Any) -> Any:
        """Return each output's derivative by each input element: (rows, outputs, *input shape)."""
        return jacobian(self._tracer, x)

    # Files.

    @hides_frames
    def save(
        self, filepath: Path, overwrite: bool = True, *, include_optimizer: bool = True
    ) -> None:
        """Write the model to a `.pynet` file, from which training resumes exactly, or `.keras`."""
        files.save_model(self, filepath, overwrite, include_optimizer=include_optimizer)

    def save_weights(self, filepath: Path, overwrite: bool = True) -> None:
        """Write the weights alone, to a `.pynet` or `.weights.h5` file."""
        files.save_weights(self, filepath, overwrite)

    def load_weights(self, filepath: Path) -> None:
        """Take the weights from a file of weights or of a whole model, layer by layer in order."""
        files.load_weights(self, filepath)

    @hides_frames
    def export(self, filepath: Path, format: str | None = None) -> None:
        """Write what `predict` computes to an `.onnx` file."""
        files.export(self, filepath, format)


def _batching(caller: str, batch_size: int | None, steps: int | None) -> Batching:
    size = optional_count(f"{caller}: batch_size", batch_size)
    return Batching(size, optional_count(f"{caller}: steps", steps))


def _results(logs: Logs, as_dict: bool) -> Any:
    if as_dict:
        return logs
    values = list(logs.values())
    return values[0] if len(values) == 1 else values
