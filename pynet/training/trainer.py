"""What `compile` leaves on a model: its optimizer and objective, and the steps made of them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pynet import _core
from pynet._revisions import revisions_within
from pynet.graph import Variable
from pynet.graph.repeating import Results
from pynet.optimizers import Optimizer
from pynet.optimizers.base import State
from pynet.training.cache import TraceCache
from pynet.training.classes import weigh_classes
from pynet.training.examples import Examples, Form
from pynet.training.guard import Copies, Guard
from pynet.training.intake import Data, Intake
from pynet.training.objective import Objective
from pynet.training.step_graph import StepGraph
from pynet.training.steps import Step
from pynet.training.tracer import Tracer

if TYPE_CHECKING:
    from pynet.models.model import Model


class Trainer:
    """Hands out the examples and the steps that the loop runs."""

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
        self.intake = Intake(tracer, objective, self.step)
        self._optimizer = optimizer
        self._steps = TraceCache(self._settings, self._traced_parts)
        self._busy = threading.Lock()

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
        self.intake.keep_new_columns()
        updates = self.state.iterations.array.item()
        try:
            yield
        except Exception:
            if self.state.iterations.array.item() == updates:
                self.intake.forget_new_columns()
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
            optimizer = self.optimizer if training else None
            return Step(StepGraph(self.tracer, form, self.objective, optimizer), self.tracer.device)

        return self._steps.get((training, form.key, self.tracer.device), trace, _results_of)

    def examples(
        self,
        caller: str,
        data: Data,
        training: bool,
        class_weight: Mapping[Any, float] | None = None,
    ) -> Examples:
        """Return a call's arrays, checked and weighted, as a step takes them."""
        self.notice_changes(quickly=True)
        examples = self.intake.read(caller, data, training)
        return examples if class_weight is None else weigh_classes(examples, class_weight, caller)


def _results_of(step: Step) -> Results:
    return step.graph.results()
