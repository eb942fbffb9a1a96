"""The front through which users build, train and run models. The work is done in `training`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from pynet import _tree, config, metrics, optimizers, random
from pynet._typing import Array, Nested, override
from pynet.callbacks import Callback, History
from pynet.graph import Tensor
from pynet.graph.leaves import as_tensor
from pynet.layers.base import Layer
from pynet.models import description
from pynet.models.network import Network
from pynet.models.summary import summarize
from pynet.training import calls
from pynet.training.objective import Objective
from pynet.training.ports import Columns, Ports
from pynet.training.prediction import Predictor
from pynet.training.trainer import Trainer

_NOT_OVERRIDABLE = "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"


class Model(Layer):
    """Layers that can be trained and run on data.

    `Model(inputs, outputs)` holds the layers between those tensors, each of which may be one
    tensor, a list or a dict. A subclass instead keeps layers as attributes and defines `call`.
    """

    _not_settings = Layer._not_settings | {
        "history",
        "stop_training",
        "busy",
        "columns",
        "predictor",
        "trainer",
    }

    def __init__(self, inputs: Nested = None, outputs: Nested = None, **kwargs: Any) -> None:
        for name in _NOT_OVERRIDABLE:
            if hasattr(self, name):
                raise TypeError(
                    f"{type(self).__name__} defines {name}, which pynet would never call: the whole step is "
                    "compiled. Use add_loss in call, your own loss, or your own optimizer."
                )
        super().__init__(**kwargs)
        self.network: Network | None = None
        self._layers: list[Layer] = []
        self.generator = random.SeedGenerator()
        """The source of dropout and other noise."""
        self.shuffles = self.add_state([random.new_seed(), 0], "shuffles")
        """The seed of the orders in which rows are trained on, and how many were drawn."""
        self.columns = Columns()
        self.predictor = Predictor(self)
        self.trainer: Trainer | None = None
        self.history: History | None = None
        self.stop_training = False
        """A callback sets this to end `fit`."""
        self.busy = threading.Lock()
        if inputs is not None or outputs is not None:
            self.network = Network(inputs, outputs)
            self._layers = self.network.layers
            self.built = True
            if not self.trainable:
                self.trainable = False

    # Structure.

    @override
    def call(self, *args: Any, **kwargs: Any) -> Any:
        if self.network is None:
            raise NotImplementedError(
                "a Model needs inputs and outputs, or a subclass that defines call"
            )
        outputs = self.network.run(*args, **kwargs)
        return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs

    def _eager_call(self, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        checked = self.predictor.inputs(inputs, "the input")
        arrays = _tree.unflatten(checked.structure, [field.array for field in checked.fields])
        return self._eager_calls.run(self, arrays, args, kwargs, self.generator)

    def _as_input(self, value: Any) -> Tensor:
        return super()._as_input(value) if self.network is None else as_tensor(value)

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
        raise ValueError(
            f"get_layer: there is no layer {name or index!r} among {[x.name for x in layers]}"
        )

    def _connected_network(self) -> Network:
        if self.network is None:
            raise AttributeError(f'model "{self.name}" has no Input, and has not been built')
        return self.network

    @property
    def inputs(self) -> list[Tensor]:
        """The input tensors."""
        return list(self._connected_network().inputs.tensors)

    @property
    def outputs(self) -> list[Tensor]:
        """The output tensors."""
        return list(self._connected_network().outputs.tensors)

    @property
    @override
    def input(self) -> Any:
        return _unwrapped(self._connected_network().inputs)

    @property
    @override
    def output(self) -> Any:
        return _unwrapped(self._connected_network().outputs)

    @property
    def input_shape(self) -> Any:
        """The shape of each input, with None for the batch."""
        return _tree.map_leaves(lambda x: x.shape, self.input)

    @property
    def output_shape(self) -> Any:
        """The shape of each output, with None for the batch."""
        return _tree.map_leaves(lambda x: x.shape, self.output)

    @property
    def output_names(self) -> list[str] | None:
        """The names by which losses and targets can be given, if the outputs are known."""
        return None if self.network is None else self.network.outputs.names

    @property
    def input_ports(self) -> Ports | None:
        """The inputs that data must fit, or None if the model takes any."""
        return None if self.network is None else self.network.inputs

    @property
    def has_one_input(self) -> bool:
        """Whether a list of arrays cannot be this model's inputs, and so must be `[x, y]`."""
        return self.network is None or len(self.network.inputs.tensors) == 1

    def summary(
        self,
        print_fn: Callable[[str], Any] = print,
        expand_nested: bool = False,
        show_trainable: bool = False,
    ) -> None:
        """Print each layer with its output shape and its number of parameters."""
        print_fn(summarize(self, expand_nested, show_trainable))

    @override
    def get_config(self) -> dict[str, Any]:
        if type(self).__init__ is not Model.__init__ or self.network is None:
            return super().get_config()
        return {
            "name": self.name,
            "trainable": self.trainable,
            **description.describe(self.network),
        }

    @classmethod
    @override
    def from_config(
        cls, settings: Mapping[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        with config.custom_object_scope(custom_objects):
            if "steps" not in settings or cls.__init__ is not Model.__init__:
                return super().from_config(settings)
            model = cls(*description.rebuild(dict(settings)), name=settings["name"])
            model._trainable = settings["trainable"]  # each layer has brought its own
            return model

    # Training.

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *,
        jit_compile: Any = "auto",
        steps_per_execution: int = 1,
        device: str = "cpu",
    ) -> None:
        """Choose the optimizer, the losses and the metrics, by name, function or object.

        With several outputs, give lists in their order or dicts by their names. Only
        `weighted_metrics` follow sample and class weights. The speed hints change nothing.
        """
        config.check_choice("compile: device", device, "cpu")
        objective, chosen = (
            Objective(loss, loss_weights, metrics, weighted_metrics),
            optimizers.get(optimizer),
        )
        if self.network is not None:
            objective.losses_of(self.network.outputs)  # wrong names should fail now
        earlier = self.trainer
        state = earlier.state if earlier and earlier.optimizer is chosen else chosen.claim()
        self.trainer = Trainer(self, chosen, state, objective)

    def compiled(self) -> Trainer:
        """Return what `compile` has set up, or raise if it has not been called."""
        if self.trainer is None:
            raise RuntimeError(
                f'model "{self.name}" must be compiled first: call model.compile(optimizer, loss)'
            )
        return self.trainer

    @property
    def optimizer(self) -> optimizers.Optimizer:
        """The optimizer, with this model's state."""
        if self.trainer is None:
            raise AttributeError(f'model "{self.name}" has no optimizer until it is compiled')
        return self.trainer.optimizer

    @property
    def named_metrics(self) -> dict[str, metrics.Metric]:
        """The loss and the metrics by their names in the logs, once the model has seen data."""
        own = {
            metric.name: metric
            for layer in self.walk()
            for metric in layer._members(metrics.Metric)
        }
        return (self.trainer.objective.named_metrics() if self.trainer else {}) | own

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return list(self.named_metrics)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Iterable[int] = 1,
    ) -> History:
        """Train from epoch `initial_epoch` up to `epochs`, in batches of 32 by default.

        x and y are arrays, DataFrames or lists, or lists or dicts of them; they are read in place.
        Or x alone yields batches `(x, y)` or `(x, y, sample_weight)`, as `validation_data` may too.
        `validation_split` holds out the last rows. `verbose` is 0, 1 or 2 for silence, a bar, or lines.
        """
        return calls.fit(
            self.compiled(),
            (x, y, sample_weight),
            calls.Batching(batch_size, steps_per_epoch, shuffle),
            calls.Holdout(
                validation_data,
                validation_split,
                calls.Batching(validation_batch_size or batch_size, validation_steps),
                validation_freq,
            ),
            range(
                config.check_count("fit: initial_epoch", initial_epoch, 0),
                config.check_count("fit: epochs", epochs, 0),
            ),
            class_weight,
            callbacks,
            verbose,
        )

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Iterable[Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of the loss and the metrics, on data as `fit` takes it."""
        logs = calls.evaluate(
            self.compiled(),
            (x, y, sample_weight),
            calls.Batching(batch_size, steps),
            callbacks,
            verbose,
        )
        return _results(logs, return_dict)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Make one update on these rows. Return their loss and metrics from before it."""
        return _results(
            calls.train_on_batch(self.compiled(), (x, y, sample_weight), class_weight), return_dict
        )

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Return the loss and metrics of these rows, taken as one batch."""
        return self.evaluate(x, y, calls.ALL_ROWS, 0, sample_weight, return_dict=return_dict)

    # Inference.

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Any:
        """Return the outputs for each row of x, which may also yield batches."""
        return calls.predict(self, x, calls.Batching(batch_size, steps), callbacks, verbose)

    def predict_on_batch(self, x: Any) -> Any:
        """Return the outputs for these rows, taken as one batch."""
        return self.predict(x, calls.ALL_ROWS, 0)

    def predict_classes(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto"
    ) -> Array:
        """Return the likeliest class of each row. With a single unit, that is 0 or 1."""
        return calls.predict_classes(self, x, batch_size, verbose)

    def jacobian(self, x: Any) -> Any:
        """Return the derivative of each output by each input element: (rows, outputs, *input shape)."""
        return self.predictor.jacobian(self.predictor.inputs(x, "jacobian: x"))


def _unwrapped(ports: Ports) -> Any:
    return (
        ports.tensors[0]
        if len(ports.tensors) == 1 and not isinstance(ports.structure, dict)
        else ports.structure
    )


def _results(logs: dict[str, Any], as_dict: bool) -> Any:
    return logs if as_dict else logs["loss"] if len(logs) == 1 else list(logs.values())


def clone_model(model: Model) -> Model:
    """Return a model of the same structure with new weights, not yet compiled."""
    clone: Model = config.deserialize(config.serialize(model))
    return clone
