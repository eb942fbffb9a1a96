"""What `compile` leaves on a model: its optimizer and objective, and the steps made of them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from pynet import _tree
from pynet._core import Permutation
from pynet._recent import Recent
from pynet._typing import Array
from pynet.data.fields import Field
from pynet.data.ports import Ports
from pynet.data.sources import DEFAULT_BATCH_SIZE, NoRowsError, RowRange
from pynet.graph import Variable
from pynet.graph.cache import TraceCache, Traced
from pynet.ir.tables import column_names
from pynet.ir.tracing import Trace
from pynet.layers.feature_names import FeatureNames, are_renamed, learned_names
from pynet.optimizers import Optimizer
from pynet.optimizers.base import State
from pynet.training.adapters import (
    Batches,
    Data,
    Examples,
    Inputs,
    Signature,
    read_any_examples,
    read_examples,
)
from pynet.training.checks import check_exact, could_round, weigh_classes
from pynet.training.forward import Forward, Tracer, are_misread
from pynet.training.logs import Means
from pynet.training.objective import Objective
from pynet.training.recovery import Copies, Rollback
from pynet.training.step import Request, Step, has_own_steps

_CURE_FOR_IDS = "Number the ids from 0, as np.unique(y, return_inverse=True) does."

ClassWeight = Mapping[Any, Any] | None


class Trainer:
    """Hands out the examples and the steps that the loop runs."""

    def __init__(
        self,
        model: Any,
        tracer: Tracer,
        shuffles: Variable,
        optimizer: Optimizer,
        state: State,
        objective: Objective,
    ) -> None:
        self.model, self.tracer, self.objective, self.state = model, tracer, objective, state
        self.shuffles = shuffles
        """The seed of the orders in which rows are trained on, and how many were drawn."""
        self.rollback: Rollback | None = None
        """The rollback that consecutive calls of `train_on_batch` share."""
        self.spare_copies: Copies = {}
        self.may_rename = True
        """Whether no table has been trained on since `compile`, so one may bring other names."""
        self.is_training = False
        """Whether a `fit` or `train_on_batch` has steps left to take."""
        self.logs_gradients = False
        """Whether the present `fit` reports the norm of each layer's gradient."""
        self.own_arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        """Those of a subclass's own `compile`."""
        self.parts_on_arrays: dict[Any, Any] = {}
        """The default step's parts, compiled for calls outside a trace."""
        self.log_names: list[str] = []
        """Those of the latest step to run."""
        self._means: Means = {}
        self._optimizer = optimizer
        self._steps = TraceCache()
        self._signatures: Recent[Signature] = Recent(256)
        """By the description of some plain arrays, the signature that reading them gave."""
        self._reading = threading.RLock()  # the first data of any thread binds the objective
        self._former_names: dict[FeatureNames, list[Any] | None] = {}
        self._busy = threading.Lock()
        self._training_thread: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.tracer, self.shuffles, self.optimizer, self.state, self.objective
        state = {"may_rename": self.may_rename, "own_arguments": self.own_arguments}
        return Trainer, (self.model, *parts), state

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer, with this model's state."""
        self._optimizer = self._optimizer.with_state(self.state)
        return self._optimizer

    @contextlib.contextmanager
    def training(self, may_nest: bool = False) -> Iterator[None]:
        """Keep other calls from training. If this one fails with no update, forget its columns.

        With `may_nest`, the call may come from a callback of this thread's own `fit`.
        """
        if may_nest and self._training_thread == threading.get_ident():
            yield
            return
        if not self._busy.acquire(blocking=False):
            raise RuntimeError(
                f'model "{self.model.name}" is already being trained, by another thread or an '
                "outer call"
            )
        self._training_thread, self.is_training = threading.get_ident(), True
        self._former_names, may_rename = {}, self.may_rename
        updates = self.state.iterations.array.item()
        try:
            yield
        except Exception:
            if self.state.iterations.array.item() == updates:
                self.may_rename = may_rename
                for store, names in self._former_names.items():
                    store.keep(names)
            raise
        finally:
            self._training_thread, self.is_training, self.logs_gradients = None, False, False
            self._busy.release()

    def check_native_on_cpu(self, feature: str) -> None:
        """Refuse a feature that needs one program for the CPU, rather than change the model."""
        if self.tracer.is_eager:
            raise ValueError(
                f"{feature} repeats one compiled step, but with run_eagerly each batch has its "
                "own: set model.run_eagerly = False first"
            )
        if self.tracer.device != "cpu":
            raise ValueError(f'{feature} works only on the CPU: set model.device = "cpu" first')

    def shuffle(self, size: int) -> Permutation:
        """Return the model's next order of that many rows or batches."""
        seed, drawn = self.shuffles.array.tolist()
        self.shuffles.array[1] = drawn + 1
        return Permutation(size, seed, drawn)

    def _key(self, signature: Signature, training: bool) -> Hashable:
        trains_by = training and (id(self.optimizer), self.logs_gradients)
        return signature.key, self.tracer.device, trains_by

    def _maker(
        self, examples: Examples, training: bool, rows: Array | None
    ) -> Callable[[Trace], Step]:
        parts = self.objective, self._means, training and self.logs_gradients, examples.feeds, rows
        return functools.partial(Step, self.tracer, Request(examples.signature, training, *parts))

    def step(self, examples: Examples, training: bool) -> Step:
        """Return the step for such examples, as the model and any code of the user's stand now."""
        key = self._key(examples.signature, training)
        if (traced := self._steps.find(key)) is None:
            traced = self._steps.trace(key, self._maker(examples, training, None))
        step: Step = traced.value
        return step

    def eager_step(self, batches: Batches, start: int, training: bool) -> Step:
        """Run the model's code on the batch at a position, and return a step for that one alone."""
        examples, rows = (
            batches.data,
            batches.rows_at(start, min(start + batches.batch_size, batches.stop)),
        )
        step: Step = Traced(self._maker(examples, training, rows)).value
        if start == batches.start:
            examples.signature.rules = step.rules
            examples.check_values()
        return step

    def examples(
        self, caller: str, data: Data, training: bool, class_weight: ClassWeight = None
    ) -> Examples:
        """Return a call's arrays, checked and weighted, as a step takes them."""
        arrays = tuple([part for part in data if part is not None])
        description = caller, data.y is None, self.tracer.is_eager, *map(_describe, arrays)
        # Arrays like some earlier ones skip most checks, if their step still holds.
        known = self._signatures.get(description)
        traced = known and _have_equal_rows(arrays) and self._steps.find(self._key(known, training))
        if known and traced and traced.value.rules == known.rules:
            examples = Examples(known, arrays, len(data.x), 0, traced.value)
            examples.check_values()
        else:
            with self._reading:
                examples = self._read(caller, data, training)
            fields = examples.fields
            if len(fields) == len(arrays) and all(map(Field.is_read_as_given, fields, arrays)):
                self._signatures.keep(description, examples.signature)
        if class_weight is None:
            return examples
        return self.weigh(examples, class_weight, caller)

    def weigh(self, examples: Examples, class_weight: Mapping[Any, Any], caller: str) -> Examples:
        """Return examples for training, with their weights multiplied by those of their classes."""
        names = [head.name for head in self.objective.heads]
        if len(names) != len(examples.signature.y):  # a user's step has its own idea of y
            names = Ports(examples.signature.layout.y, "output").names
        examples = weigh_classes(examples, class_weight, names, caller)
        return examples if self.tracer.is_eager else self._with_step(examples, training=True)

    def _with_step(self, examples: Examples, training: bool) -> Examples:
        step = self.step(examples, training)
        examples.signature.rules = step.rules
        return examples._replace(step=step)

    def _read(self, caller: str, data: Data, training: bool) -> Examples:
        objective, heads = self.objective, self.objective.heads
        if training and self.may_rename:
            self._forget_renamed_columns(data)
        is_free = self.tracer.is_eager or has_own_steps(self.model)
        try:
            read = self._read_freely if is_free else self._read_by_outputs
            examples, traced = read(caller, data, training)
            examples.check_values()
        except Exception:
            if objective.heads is not heads:  # refused labels must not decide what "accuracy" means
                objective.heads, self._steps = heads, TraceCache()
            raise
        if training:
            self._remember_columns(traced, examples.signature)
        return examples

    def _read_by_outputs(self, caller: str, data: Data, training: bool) -> tuple[Examples, Forward]:
        """Match the data to the model's inputs and outputs, as the default step needs it."""
        inputs, traced = self.tracer.inputs(data.x, f"{caller}: x")
        _check_has_rows(inputs, caller)
        outputs, columns = traced.value.outputs, self.model._columns
        examples = read_examples(inputs, outputs, data, self.objective, columns, caller)
        step = (examples := self._with_step(examples, training)).step
        if data.y is not None and not (step.rules or step.adds_losses):
            raise ValueError(f"{caller}: y was given, but the model was compiled without a loss")
        # Class labels are small, or they are refused for their range.
        _check_large_numbers(examples, {rule.feed for rule in step.rules if not rule.are_labels})
        return examples, traced.value

    def _read_freely(
        self, caller: str, data: Data, training: bool, stores: Sequence[list[FeatureNames]] = ()
    ) -> tuple[Examples, Step | None]:
        """Take the data as it is. The model may have no `call`, or one that needs values."""
        is_users = has_own_steps(self.model, ("train_step", "test_step"))
        inputs = self.tracer.read(data.x, f"{caller}: x", stores, is_users)
        _check_has_rows(inputs, caller)
        examples = read_any_examples(inputs, data, self.model.dtype, self.model._columns, caller)
        if not self.tracer.is_eager:
            step = (examples := self._with_step(examples, training)).step
            labels = {rule.feed for rule in step.rules if rule.are_labels}
            _check_large_numbers(examples, set(range(len(examples.feeds))) - labels)
        elif inputs.have_columns:  # only a trace tells which layers know them
            step = self.eager_step(
                RowRange(examples, 0, examples.rows, DEFAULT_BATCH_SIZE), 0, training
            )
        else:
            return examples, None
        if inputs.have_columns and not stores and are_misread(inputs, step.feature_names):
            return self._read_freely(caller, data, training, step.feature_names)
        return examples, step

    def adopt(self, examples: Examples) -> None:
        """Get ready for examples that another process has read, as reading them here would."""
        traced: Forward | Step
        if has_own_steps(self.model):
            traced = self.step(examples, training=True)
        else:
            inputs, targets, _ = examples.unpack()
            traced = self.tracer.inference(inputs).value
            self.objective.bind(traced.outputs, [field and field.array for field in targets])
        self._remember_columns(traced, examples.signature)

    def _remember_columns(self, traced: Forward | Step | None, signature: Signature) -> None:
        """Give the columns of the tables of training to each store that knows none yet."""
        fields = [*signature.x, *signature.y]
        if not any(field and field.columns for field in fields):
            return
        of_targets = [[FeatureNames(self.model, ("y", index))] for index in range(len(signature.y))]
        of_inputs = traced.feature_names if traced else [[]] * len(signature.x)
        if isinstance(traced, Step):  # it need not have called the model itself
            of_inputs = [[FeatureNames(self.model, ("x", i)), *x] for i, x in enumerate(of_inputs)]
        for field, stores in zip(fields, of_inputs + of_targets, strict=True):
            for store in stores:
                if field and field.columns and store.columns is None:
                    self._former_names.setdefault(store, None)
                    store.keep(field.columns)
        self.may_rename = False

    def _forget_renamed_columns(self, data: Data) -> None:
        """Forget the names from earlier training that these tables have others in place of."""
        given = list(filter(None, map(column_names, _tree.flatten([data.x, data.y]))))
        for store in learned_names(self.model) if given else ():
            known = cast(list[Any], store.columns)
            is_current = any(set(names) == set(known) for names in given)
            if not is_current and any(are_renamed(names, known) for names in given):
                self._former_names[store] = known
                store.keep(None)


def _check_has_rows(inputs: Inputs, caller: str) -> None:
    if inputs.rows == 0:
        raise NoRowsError(f"{caller}: x has no rows")


def _check_large_numbers(examples: Examples, feeds: set[int]) -> None:
    """Raise for large numbers in these feeds that the step would round and then use exactly."""
    fields = examples.signature.fields
    feeds = {feed for feed in feeds if could_round(fields[feed])}
    flows = [flow for flow in examples.step.exact_uses if flow.number in feeds] if feeds else []
    for number in check_exact(examples.fields, flows, _CURE_FOR_IDS):
        fields[number] = fields[number]._replace(must_be_exact=True)


def _describe(value: Any) -> Hashable:
    """Return all that the checks depend on in a plain array, but for its rows and values."""
    return (value.ndim, value.shape[1:], value.dtype) if type(value) is np.ndarray else None


def _have_equal_rows(arrays: tuple[Any, ...]) -> bool:
    lengths = set(map(len, arrays))
    return len(lengths) == 1 and 0 not in lengths
