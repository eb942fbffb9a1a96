"""A compiled model's optimizer, objective and steps, and how users' data reaches them."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from pynet import _tree, config
from pynet.data.sources import ArraySource, Shuffler, Source, StreamSource, is_stream
from pynet.optimizers import Optimizer
from pynet.optimizers.base import State
from pynet.training.examples import Examples, check_targets, read_examples, weigh_classes
from pynet.training.forward import Traces
from pynet.training.objective import Objective
from pynet.training.steps import Step

if TYPE_CHECKING:
    from pynet.models.model import Model

DEFAULT_BATCH_SIZE = 32


def unpack(batch: Any, one_input: bool = True) -> tuple[Any, Any, Any]:
    """Return (x, y, sample_weight) from a tuple of one to three of them, or from x alone."""
    if not isinstance(batch, tuple) and not (
        one_input and isinstance(batch, list) and batch and _holds_arrays(batch[0])
    ):
        return batch, None, None
    if not 1 <= len(batch) <= 3:
        raise ValueError(
            f"expected (x,), (x, y) or (x, y, sample_weight), but got {len(batch)} items"
        )
    x, y, sample_weight = (*batch, None, None)[:3]
    return x, y, sample_weight


def _holds_arrays(value: Any) -> bool:
    return any(getattr(leaf, "shape", ()) for leaf in _tree.flatten(value)[:1])


class Trainer:
    """What `compile` leaves on a model."""

    def __init__(
        self, model: Model, optimizer: Optimizer, state: State, objective: Objective
    ) -> None:
        self.model, self.objective, self.state = model, objective, state
        self._optimizer = optimizer
        self._traces = Traces(self._settings)
        self.metrics_lock = threading.RLock()

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer, with this model's state."""
        self._optimizer = self._optimizer.with_state(self.state)
        return self._optimizer

    def _settings(self) -> Hashable:
        optimizer = self._optimizer
        parts = [
            optimizer,
            optimizer._rate,
            *_tree.flatten(self.objective.loss),
            *self.objective.named_metrics().values(),
        ]
        return self.model.state_of_settings(), *(
            p._revision for p in parts if isinstance(p, config.Configurable)
        )

    def step(self, examples: Examples, training: bool) -> Step:
        """Return the step for such examples, as the model stands now."""
        return self._traces.get(
            (training, examples.key),
            lambda: Step(
                self.model, examples, self.objective, self.optimizer if training else None
            ),
        )

    def examples(
        self,
        caller: str,
        x: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Mapping[Any, float] | None = None,
        training: bool = False,
    ) -> Examples:
        """Check a call's arrays against the model, its losses and its metrics."""
        model = self.model
        inputs = model.predictor.inputs(x, f"{caller}: x")
        if inputs.rows == 0:
            raise ValueError(f"{caller}: x has no rows")
        outputs = model.predictor.forward(inputs).outputs
        examples = read_examples(
            inputs, outputs, y, sample_weight, self.objective, model.columns, caller
        )
        self.step(
            examples, training
        )  # a clash of shapes explains more than the labels that it causes
        check_targets(examples, outputs, self.objective)
        if class_weight is not None:
            examples = weigh_classes(inputs, examples, class_weight, outputs, self.objective)
        return examples

    def source(
        self,
        caller: str,
        data: tuple[Any, Any, Any],
        batch_size: int | None,
        steps: int | None,
        shuffler: Shuffler | None = None,
        class_weight: Mapping[Any, float] | None = None,
        training: bool = False,
    ) -> Source[Examples]:
        """Return the source of batches for arrays, or for an iterable in place of x."""
        x, y, sample_weight = data
        steps = (
            None if steps is None else config.check_count(f"{caller}: the number of steps", steps)
        )
        size = (
            DEFAULT_BATCH_SIZE
            if batch_size is None
            else config.check_count(f"{caller}: batch_size", batch_size)
        )
        if not is_stream(x, y):
            return ArraySource(
                self.examples(caller, *data, class_weight, training), size, steps, shuffler
            )
        if y is not None or sample_weight is not None:
            raise ValueError(
                f"{caller}: when x yields batches, they must hold the targets and weights too"
            )

        def prepare(batch: Any) -> Examples:
            return self.examples(
                caller, *unpack(batch, self.model.has_one_input), class_weight, training
            )

        return StreamSource(x, prepare, steps, shuffler)
