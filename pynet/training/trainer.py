"""A compiled model's optimizer, objective and steps, and how users' data reaches them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pynet import _core
from pynet._revisions import revisions_within
from pynet.data.fields import Field
from pynet.data.sources import NoRowsError
from pynet.graph import Variable, tracing
from pynet.optimizers import Optimizer
from pynet.optimizers.base import State
from pynet.training.classes import weigh_classes
from pynet.training.columns import Keeper
from pynet.training.examples import Examples, Form, read_examples
from pynet.training.guard import Copies, Guard
from pynet.training.inputs import Inputs
from pynet.training.objective import Objective
from pynet.training.precision import check_targets
from pynet.training.steps import Step
from pynet.training.tracer import Tracer, Traces

if TYPE_CHECKING:
    from pynet.models.model import Model


class Data(NamedTuple):
    """The arrays of a call or of a batch, as the user gave them."""

    x: Any
    y: Any = None
    sample_weight: Any = None


class Trainer:
    """What `compile` leaves on a model."""

    def __init__(
        self,
        model: Model,
        tracer: Tracer,
        shuffles: Variable,
        optimizer: Optimizer,
        state: State,
        objective: Objective,
    ) -> None:
        self.model, self.tracer, self.objective, self.state = model, tracer, objective, state
        self.shuffles = shuffles
        """The seed of the orders in which rows are trained on, and how many were drawn."""
        self.guard: Guard | None = None
        """The guard that consecutive calls of `train_on_batch` share."""
        self.spare_copies: Copies = {}
        self._optimizer = optimizer
        self._steps = Traces(self._settings, self._traced_parts)
        self._busy = threading.Lock()
        self._reading = threading.RLock()  # the first data of any thread binds the objective
        self._newly_named: list[Keeper] = []
        self._latest_form: tuple[Hashable, Form] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.tracer, self.shuffles, self.optimizer, self.state, self.objective
        return Trainer, (self.model, *parts)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer, with this model's state."""
        self._optimizer = self._optimizer.with_state(self.state)
        return self._optimizer

    @property
    def is_training(self) -> bool:
        """Whether a `fit` or `train_on_batch` is under way."""
        return self._busy.locked()

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Keep other calls from training. If this one fails with no update, forget its columns."""
        if not self._busy.acquire(blocking=False):
            raise RuntimeError(
                f'model "{self.model.name}" is already being trained, by another thread or an '
                "outer call"
            )
        self._newly_named, updates = [], self.state.iterations.array.item()
        try:
            yield
        except Exception:
            if self.state.iterations.array.item() == updates:
                for keeper in self._newly_named:
                    keeper.keep(None)
            raise
        finally:
            self._busy.release()

    def check_on_cpu(self, feature: str) -> None:
        """Refuse a feature that only the CPU has, rather than move the model there unasked."""
        if self.tracer.device != "cpu":
            raise ValueError(f'{feature} works only on the CPU: set model.device = "cpu" first')

    def shuffle(self, size: int) -> _core.Permutation:
        """Return the model's next order of that many rows or batches."""
        seed, drawn = self.shuffles.array.tolist()
        self.shuffles.array[1] = drawn + 1
        return _core.Permutation(size, seed, drawn)

    def _compiled_parts(self) -> list[Any]:
        return [self._optimizer, self.objective.loss, self.objective.named_metrics()]

    def _traced_parts(self) -> list[Any]:
        return self.model._traced_parts() + self._compiled_parts()

    def _settings(self) -> Hashable:
        return self.model.state_of_settings(), revisions_within(*self._compiled_parts())

    def notice_changes(self, quickly: bool = False) -> None:
        """Let any change in place to a setting of the user's own code take effect."""
        self._steps.notice_changes(quickly)

    def step(self, form: Form, training: bool) -> Step:
        """Return the step for examples of that form, as the model stands now."""

        if training:
            self.optimizer.refresh_rate()

        def trace() -> Step:
            return Step(self.tracer, form, self.objective, self.optimizer if training else None)

        return self._steps.get((training, form.key, self.tracer.device), trace, Step.results)

    def examples(
        self,
        caller: str,
        data: Data,
        training: bool,
        class_weight: Mapping[Any, float] | None = None,
    ) -> Examples:
        """Check a call's arrays against the model, its losses and its metrics."""
        self.notice_changes(quickly=True)
        arrays = tuple([part for part in data if part is not None])
        signature = tracing.revision, caller, data.y is None, *map(_describe, arrays)
        latest = self._latest_form
        if latest is not None and latest[0] == signature and _have_equal_rows(arrays):
            examples = Examples(latest[1], arrays, len(data.x))  # only the values are new
            examples.check_values()
        else:
            with self._reading:
                examples = self._read(caller, data, training)
            fields = examples.fields
            if len(fields) == len(arrays) and all(map(Field.is_read_as_given, fields, arrays)):
                self._latest_form = signature, examples.form
        return examples if class_weight is None else weigh_classes(examples, class_weight, caller)

    def _read(self, caller: str, data: Data, training: bool) -> Examples:
        tracer, objective = self.tracer, self.objective
        inputs = tracer.inputs(data.x, f"{caller}: x")
        if inputs.rows == 0:
            raise NoRowsError(f"{caller}: x has no rows")
        outputs = tracer.inference(inputs).outputs
        heads = objective.heads
        try:
            examples = read_examples(
                inputs, outputs, data.y, data.sample_weight, objective, tracer.columns, caller
            )
            step = self.step(examples.form, training)  # a clash of shapes explains more than labels
            examples.check_values()
            check_targets(examples, step)
        except Exception:
            objective.heads = heads  # refused labels must not decide what "accuracy" means
            raise
        if training:
            self._remember_columns(inputs, examples.form.y)
        return examples

    def adopt(self, examples: Examples) -> None:
        """Get ready for examples that another process has read, as reading them here would."""
        inputs, targets, _ = examples.unpack()
        outputs = self.tracer.inference(inputs).outputs
        self.objective.bind(outputs, [field and field.array for field in targets])
        self._remember_columns(inputs, targets)

    def _remember_columns(self, inputs: Inputs, targets: list[Field | None]) -> None:
        """Give the columns of the tables of training to each keeper that knows none yet."""
        fields = [*inputs.fields, *targets]
        if not any(field and field.columns for field in fields):
            return
        of_targets = [[Keeper(self.model, ("y", index))] for index in range(len(targets))]
        for field, keepers in zip(fields, self.tracer.keepers(inputs) + of_targets, strict=True):
            for keeper in keepers:
                if field and field.columns and keeper.columns is None:
                    keeper.keep(field.columns)
                    self._newly_named.append(keeper)


def _describe(value: Any) -> Hashable:
    """Return all that the checks depend on in a plain array, but for its rows and values."""
    return (value.ndim, value.shape[1:], value.dtype) if type(value) is np.ndarray else None


def _have_equal_rows(arrays: tuple[Any, ...]) -> bool:
    lengths = set(map(len, arrays))
    return len(lengths) == 1 and 0 not in lengths
