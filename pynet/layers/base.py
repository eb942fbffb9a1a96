"""The base class of layers and models."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from pynet import (
    _restoring,
    _tree,
    activations,
    config,
    constraints,
    initializers,
    ops,
    regularizers,
)
from pynet._numbers import wholes
from pynet._tracebacks import hide_frames, hides_frames
from pynet._typing import Array, Nested, TensorLike
from pynet.activations import name_of
from pynet.config.objects import parameter_names
from pynet.data.fields import Columns, match_columns
from pynet.data.ports import Ports
from pynet.graph import values
from pynet.graph.cache import TraceCache
from pynet.ir import dtypes, recording, tracing
from pynet.ir.calls import ancestry
from pynet.ir.leaves import Variable, as_tensor, assign_all, placeholder
from pynet.ir.readings import as_readings
from pynet.ir.shapes import as_shape, known_size
from pynet.ir.tables import is_table
from pynet.ir.tensor import Tensor, scoped
from pynet.ir.tracing import AddedLoss, is_built_in
from pynet.layers.calls import LayerCall, describe_shapes, shapes_of, symbolic_call
from pynet.layers.eager import NO_MODE, call_on_arrays
from pynet.layers.losses import forget_losses, losses_of
from pynet.layers.masks import masked_outputs, masks_of, with_masks
from pynet.layers.naming import default_name, reserve_name
from pynet.ops.masks import filled, mask_of

__all__ = ["Layer"]

_ACTIVATIONS = "activation", "recurrent_activation"
_PLAIN = Tensor | int | float | str | None
_WEIGHT_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "regularizer": regularizers.get,
    "constraint": constraints.get,
}


def _marks_built(build: Callable[..., None]) -> Callable[..., None]:
    @hides_frames
    @functools.wraps(build)
    def wrapper(self: Layer, *args: Any, **kwargs: Any) -> None:
        args, kwargs = wholes((args, kwargs))
        bound = inspect.signature(build).bind(self, *args, **kwargs) if kwargs else None
        given = [*bound.args[1:], *bound.kwargs.values()] if bound else list(args)
        arguments = self._build_arguments if self.built else given
        with tracing.Untraced():
            build(self, *args, **kwargs)
        self.built, self._build_arguments = True, arguments

    return wrapper


def _runs_again(method: Callable[..., Any]) -> Callable[..., Any]:
    @hides_frames
    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return tracing.call_again(method, *args, **kwargs)

    return wrapper


@dataclasses.dataclass
class _Listing:
    revision: int
    weights: tuple[Variable, ...] | None


class Layer(config.Configurable):
    """A function of tensors that may own weights.

    To write your own, create weights with `add_weight` in `build(input_shape)`, and compute with
    `pynet.ops` in `call(inputs)` or `call(inputs, training=False)`. `call` is traced, not run for
    each batch: it becomes part of the native step, gradients and all.
    """

    _argument_aliases: ClassVar[tuple[str, ...]] = ("input_shape", "batch_input_shape")
    _not_settings: ClassVar[frozenset[str]] = frozenset(
        {"built", "name", "trainable", "traced_shape"}
    )
    _unsupported: ClassVar[Mapping[str, Any]] = {"autocast": True}
    _caches: ClassVar[tuple[str, ...]] = ("_first_call", "_added_losses", "_listing")
    _owns_state = True
    _casts_inputs: ClassVar[bool] = False
    """Whether integer inputs become floats too. Other floats always take the layer's type."""
    _build_arguments: list[Any] | None = None
    """What `build` was first called with, so that a saved layer can be built again."""
    _roles: Mapping[str, Variable] = {}
    """The weights that settings such as `kernel_regularizer` describe, by their prefix."""
    _fixed_once_built: ClassVar[tuple[str, ...]] = ()
    """The settings that decide which weights there are, and their shapes."""
    _declared_rows: int | None = None
    _declared_inputs: Ports | None = None
    """The inputs that data must fit. Only a model may have some."""
    _added_losses: list[AddedLoss] | None = None
    """Those of the latest call on arrays that it had a part in. Its callers share the list."""
    _listing: _Listing | None = None
    _takes_training = _takes_mask = _computes_mask = False
    supports_masking = False
    """Set it if the outputs have the steps of the inputs, and so should keep their mask."""
    _default_mode: ClassVar[Any] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not is_built_in(cls.__call__):
            cls.__call__ = _runs_again(cls.__call__)  # type: ignore[method-assign]
        if "build" in vars(cls):
            cls.build = _marks_built(cls.build)  # type: ignore[method-assign]
        parameters = inspect.signature(cls.call).parameters
        cls._takes_mask, training = "mask" in parameters, parameters.get("training")
        cls._computes_mask = cls.compute_mask is not Layer.compute_mask
        cls._takes_training = training is not None
        if training is not None and training.default is not training.empty:
            cls._default_mode = training.default

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = None,
        activity_regularizer: Any = None,
        input_shape: Sequence[int | None] | None = None,
        batch_input_shape: Sequence[int | None] | None = None,
        **unsupported: Any,
    ) -> None:
        """`input_shape` lets the first layer of a Sequential model stand in for an Input."""
        self._refuse(unsupported)
        if not isinstance(name, str | None):
            raise TypeError(f"a layer's name must be a string, not {name!r}")
        self.name = name or default_name(type(self))
        self.dtype = config.check_choice("dtype", dtypes.standardize(dtype), *dtypes.FLOATS)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.built = False
        self.traced_shape = "?"
        """The shape of the latest outputs, for `summary`."""
        if batch_input_shape is not None:
            self._declared_rows, *input_shape = batch_input_shape
        self._declared_shape = None if input_shape is None else as_shape(input_shape)
        self._trainable: bool = trainable
        self._weights: list[Variable] = []
        self._state: list[Variable] = []
        self._columns: Columns = {}
        self._first_call: LayerCall | None = None
        self._traces = TraceCache()
        self._made_in_trace = tracing.current() is not None

    def __setattr__(self, name: str, value: Any) -> None:
        role, _, kind = name.rpartition("_")
        if role and kind in _WEIGHT_SETTINGS and role in self._roles:
            value = _WEIGHT_SETTINGS[kind](value)
            setattr(self._roles[role], kind, value)
        if name in _ACTIVATIONS and name in parameter_names(self._built_in_base):
            value = activations.get(value)
        super().__setattr__(name, value)

    def _is_fixed(self, name: str) -> bool:
        settled = name in self._fixed_once_built and vars(self).get("built", False)
        return settled or super()._is_fixed(name)

    # What subclasses define.

    def build(self, input_shape: Any) -> None:
        """Create the weights. Runs once, before the first call, with None for the batch size."""
        self.built, self._build_arguments = True, [input_shape]

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Return the outputs, as tensors, for these input tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs)")

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """Return which steps of the outputs are real, given the mask of the inputs or None."""
        return previous_mask

    # What subclasses use.

    @property
    def compute_dtype(self) -> str:
        """The type that it computes in, which is its `dtype`."""
        return str(self.dtype)

    @hides_frames
    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Create and return a weight. By default a float one starts as Glorot uniform."""
        sizes, dtype = as_shape(shape), dtypes.standardize(dtype or self.dtype)
        label = f"{self.name}/{name or f'weight_{len(self._weights)}'}"
        if None in sizes:
            raise ValueError(f"the shape of weight {label!r} must be known, but is {sizes}")
        if initializer is None:
            initializer = "glorot_uniform" if dtype in dtypes.FLOATS else "zeros"
        _restoring.claim(known_size(sizes), f"weight {label!r}")
        if _restoring.current() is not None:
            weight = Variable.zeros(cast(tuple[int, ...], sizes), dtype, trainable, label)
        else:
            with tracing.Untraced():
                value = initializers.get(initializer)(sizes, dtype=dtype)
                weight = Variable(value, dtype, trainable, label)
        if weight.shape != sizes:
            raise ValueError(f"the initializer of {label!r} gave shape {weight.shape}, not {sizes}")
        weight.regularizer = regularizers.get(regularizer)
        weight.constraint = constraints.get(constraint)
        self._weights.append(weight)
        weight.trainable &= self._trainable  # which also announces it
        return weight

    def add_state(self, value: TensorLike, name: str) -> Variable:
        """Create and return a variable that belongs to the layer, but is not one of its weights."""
        self._state.append(Variable(value, trainable=False, name=f"{self.name}/{name}"))
        return self._state[-1]

    def add_loss(self, loss: TensorLike) -> None:
        """From within `call`, add the sum of a tensor to the loss of the batch."""
        if tracing.current() is None:
            raise RuntimeError("add_loss works only inside the call method of a layer or model")
        tracing.effect(_note_loss, self, loss)

    @property
    def losses(self) -> list[Any]:
        """What its latest call has added to the loss, and its trainable weights' penalties."""
        losses: list[Any] = tracing.effect(losses_of, self)
        return losses

    # Calling.

    def __call__(self, inputs: Nested = ..., *args: Any, **kwargs: Any) -> Any:
        """Return tensors for tensors, so that a model can be built; and arrays for arrays."""
        try:
            if not hasattr(self, "_weights"):
                raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__()")
            if inputs is ...:
                inputs = self._first_argument(kwargs)
            if (trace := tracing.current()) is not None:
                # A replay skips the call, unless it couldn't tell the layer or its arguments again.
                is_plain = all(isinstance(x, _PLAIN) for x in _tree.flatten((args, kwargs)))
                if trace.transcript is None or self._made_in_trace or not is_plain:
                    return self._traced_call(trace, inputs, args, kwargs)
                given = self, inputs, args, kwargs, trace.training, self._trainable
                return trace.apply(_call_for_user, given, {})
            if isinstance(inputs, np.ndarray) and not args and kwargs.keys() <= {"training"}:
                return self._on_arrays(inputs, args, kwargs)
            if recording.current():
                inputs, args, kwargs = values.settled((inputs, args, kwargs))
            if not any(isinstance(leaf, Tensor) for leaf in _tree.flatten(inputs)):
                return self._on_arrays(inputs, args, kwargs)
            call = symbolic_call(self, inputs, args, kwargs)
            self._first_call = self._first_call or call
            return call.outputs
        except Exception as error:
            hide_frames(error)
            raise

    def _first_argument(self, kwargs: dict[str, Any]) -> Nested:
        """Take the inputs out of a call's arguments, where they go by the name in `call`."""
        if (name := next(iter(inspect.signature(self.call).parameters), "inputs")) not in kwargs:
            raise TypeError(f'layer "{self.name}" needs its first argument, `{name}`')
        return kwargs.pop(name)

    def _on_arrays(self, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._make_states(inputs)
        try:
            return as_readings(self._run_on_arrays(inputs, args, kwargs, is_eager=False))
        except values.NoValueError:  # its code looks at values, which this call has
            pass
        return as_readings(self._run_on_arrays(inputs, args, kwargs, is_eager=True))

    @property
    def _is_stateful(self) -> bool:
        """Whether it keeps something for each row from batch to batch."""
        return any(getattr(layer, "stateful", False) for layer in self.walk())

    def _make_states(self, x: Nested, rows: int | None = None) -> None:
        """Build a stateful layer for batches of these arrays, since traces leave the rows open."""
        if not self.built and self._is_stateful:
            arrays = _tree.flatten(x)
            if all(isinstance(y, np.ndarray) and y.ndim for y in arrays):
                inputs = [placeholder(y[:rows].shape, dtypes.of_data(y.dtype)) for y in arrays]
                with tracing.Trace():
                    self(_tree.unflatten(x, inputs))

    def _run_on_arrays(
        self, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any], is_eager: bool
    ) -> Any:
        if is_table(inputs):
            inputs = match_columns(inputs, self._columns.get(("x", 0)), "the input")
        return call_on_arrays(self, inputs, args, kwargs, None, is_eager)

    def _traced_call(
        self, trace: tracing.Trace, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        kwargs = dict(kwargs)
        outer, given = trace.training, kwargs.pop("training", None)
        trace.training = outer if given is None else bool(given)
        by_position = self._by_position(args)
        if self._takes_training and "training" not in by_position:
            kwargs["training"] = self._default_mode if trace.training is NO_MODE else trace.training
        trace.depend_on([self])
        inputs = _tree.map_leaves(self._as_input, inputs)
        if "mask" in kwargs and not self._wants_mask:
            inputs = with_masks(inputs, kwargs.pop("mask"))
        masks, earlier_calls = by_position.get("mask", kwargs.get("mask")), len(trace.layer_calls)
        masks = masks_of(inputs) if masks is None else _tree.map_leaves(_as_mask, masks)
        if masks is not None and self._wants_mask and "mask" not in by_position:
            kwargs["mask"] = masks
        if not trace.callers:
            forget_losses(self, trace.latest_losses)
        trace.callers.append(self)
        try:
            with scoped((self.name, "forward")):
                outputs = self._build_and_call(inputs, args, kwargs)
                inner_calls = trace.layer_calls[earlier_calls:]
                outputs = masked_outputs(self, inputs, masks, outputs, inner_calls)
        except (ValueError, TypeError, IndexError) as error:
            if len(error.args) == 1 and not hasattr(error, "layer"):  # the innermost layer speaks
                error.args = (f'layer "{self.name}", given {describe_shapes(inputs)}: {error}',)
                vars(error)["layer"] = self.name
            raise
        finally:
            trace.training = outer
            trace.callers.pop()
        self.traced_shape = str(shapes_of(outputs))
        trace.layer_calls.append((self, inputs, outputs))
        for output in _tree.flatten(outputs) if self.activity_regularizer is not None else ():
            rows = ops.shape(output)[0] if output.shape else 1
            real = filled(output, mask_of(output))
            penalty = tracing.call(self.activity_regularizer, real) / rows
            tracing.effect(_note_loss, self, penalty, True)
        return outputs

    def _build_and_call(self, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first_time = not self.built
        if first_time:
            self.build(shapes_of(inputs), **self._further_shapes(args, kwargs))
        outputs = self._run_call(inputs, *args, **kwargs)
        if outputs is None:
            raise TypeError("call returned None instead of the outputs")
        if first_time and not self._trainable:
            self.trainable = False  # now for the inner layers too
        return _tree.map_leaves(as_tensor, outputs)

    def _further_shapes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the shape of each argument x after the inputs, if `build` has an `x_shape`."""
        names = list(inspect.signature(self.build).parameters)[1:] if args or kwargs else []
        given = {f"{name}_shape": x for name, x in (self._by_position(args) | kwargs).items()}
        found = (name for name in names if given.get(name) is not None)
        return {name: shapes_of(_tree.map_leaves(as_tensor, given[name])) for name in found}

    def _run_call(self, /, *args: Any, **kwargs: Any) -> Any:
        return tracing.call(self.call, *args, **kwargs)

    @property
    def _wants_mask(self) -> bool:
        return self._takes_mask

    def _by_position(self, args: tuple[Any, ...]) -> dict[str, Any]:
        """Return the arguments after the inputs by their names."""
        names = list(inspect.signature(self.call).parameters)[1:] if args else []
        return dict(zip(names, args, strict=False))

    def _as_input(self, value: TensorLike) -> Tensor:
        x = as_tensor(value)
        return ops.cast(x, self.dtype) if self._casts_inputs or x.dtype in dtypes.FLOATS else x

    @hides_frames
    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the shape of the outputs for one shape or a list of them. It builds the layer."""
        several = isinstance(input_shape[0], list | tuple)
        shapes = input_shape if several else [input_shape]
        inputs = [placeholder(shape, self.dtype) for shape in shapes]
        with tracing.Trace():
            return shapes_of(self(inputs if several else inputs[0]))

    @property
    def input(self) -> Any:
        """The tensors that the layer was first called on."""
        return self._connected().args[0]

    @property
    def output(self) -> Any:
        """The tensors that the layer returned when it was first called on tensors."""
        return self._connected().outputs

    def _connected(self) -> LayerCall:
        if self._first_call is None:
            raise AttributeError(f'layer "{self.name}" has not been connected to an Input')
        return self._first_call

    # Weights.

    def walk(self, inner: Callable[[Layer], list[Layer]] | None = None) -> Iterator[Layer]:
        """Yield this layer and, depth first, each layer inside it once, as `inner` lists them."""
        seen, pending = set(), [self]
        while pending:
            if (layer := pending.pop()) not in seen:
                seen.add(layer)
                yield layer
                pending += (inner(layer) if inner else layer._members(Layer))[::-1]

    def _parts(self) -> Iterator[Layer | Variable]:
        """Yield this layer and all the layers and variables inside it, in no particular order."""
        pending: list[Any] = [self]
        seen = {id(self)}
        while pending:
            yield (part := pending.pop())
            members: list[Any] = part._members((Layer, Variable)) if isinstance(part, Layer) else []
            for member in members:
                if id(member) not in seen:
                    seen.add(id(member))
                    pending.append(member)

    def _own_weights(self) -> list[Variable]:
        state = set(self._state)
        found = dict.fromkeys([*self._weights, *self._members(Variable)])
        return sorted((x for x in found if x not in state), key=lambda x: x.never_trains)

    @property
    def weights(self) -> list[Variable]:
        """The weights of this layer and of those inside it, in Keras's order."""
        if (listed := self._listed_weights()) is not None:
            return list(listed)
        weights: list[Variable] = []
        for layer in self.walk(lambda x: x._members(Layer) if x._listed_weights() is None else []):
            weights += layer._listed_weights() or layer._own_weights()
        return list(dict.fromkeys(weights))

    def _listed_weights(self) -> Sequence[Variable] | None:
        """Return the weights if all its layers are pynet's, whose changes announce themselves."""
        if self._is_built_in and (
            self._listing is None or self._listing.revision != tracing.revision
        ):
            revision, layers = tracing.revision, list(self.walk())
            weights = dict.fromkeys(x for layer in layers for x in layer._own_weights())
            is_own = all(layer._is_built_in for layer in layers)
            self._listing = _Listing(revision, tuple(weights) if is_own else None)
        return self._listing.weights if self._listing else None

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes."""
        return [weight for weight in self.weights if weight._trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The weights that no optimizer changes."""
        return [weight for weight in self.weights if not weight.trainable]

    variables, trainable_variables = weights, trainable_weights
    non_trainable_variables = non_trainable_weights

    @property
    def trainable(self) -> bool:
        """Whether training changes this layer. Setting it applies at once, to inner layers too."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        revision = tracing.note_change()
        # The parts keep their own revisions: a step that was traced in this state is good again.
        for part in self._parts():
            if isinstance(part, Variable):
                part._set_trainable(bool(value) and not part.never_trains, revision)
            else:
                part._trainable = bool(value)
        tracing.note_change()  # for a thread that has traced in the meantime

    def get_weights(self) -> list[Array]:
        """Return a copy of each weight."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[TensorLike]) -> None:
        """Set every weight, in the order of `get_weights`. On an error, none is changed."""
        own, arrays = self.weights, [dtypes.as_array(value) for value in weights]
        if len(arrays) != len(own):
            advice = "" if self.built else ". It is not built yet"
            raise ValueError(
                f'set_weights: "{self.name}" has {len(own)} weights, but got {len(arrays)}{advice}'
            )
        for weight, array in zip(own, arrays, strict=True):
            if array.shape != weight.shape or array.dtype.kind not in "biuf":
                raise ValueError(
                    f"set_weights: {weight.name!r} needs numbers of shape {weight.shape}, but got "
                    f"{array.dtype} of shape {array.shape}"
                )
        assign_all(dict(zip(own, arrays, strict=True)))

    def count_params(self) -> int:
        """Return the number of elements in all weights."""
        return sum(weight.array.size for weight in self.weights)

    def get_config(self) -> dict[str, Any]:
        common = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        parameters = inspect.signature(type(self).__init__).parameters
        if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
            common = {key: value for key, value in common.items() if key in parameters}
        return super().get_config() | common

    def _setting(self, name: str) -> Any:
        value = getattr(self, name)
        return name_of(value) if name in _ACTIVATIONS else value

    def __getstate__(self) -> dict[str, Any]:
        # Pickle recurses. Meeting each tensor after its sources keeps it shallow in a deep graph.
        return {"_ancestry": ancestry(self._members(Tensor))} | super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_ancestry", None)
        reserve_name(type(self), self.name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name!r} built={self.built}>"


def _as_mask(mask: TensorLike) -> Tensor | None:
    return None if mask is None else ops.cast(as_tensor(mask), "bool")


def _call_for_user(
    layer: Layer, inputs: Nested, args: Any, kwargs: Any, *circumstances: Any
) -> Any:
    """Call a layer. The `circumstances` are only there for a replay to compare."""
    return layer._traced_call(cast(tracing.Trace, tracing.current()), inputs, args, kwargs)


def _note_loss(layer: Layer, loss: TensorLike, is_penalty: bool = False) -> None:
    trace = cast(tracing.Trace, tracing.current())
    terms = [ops.sum(as_tensor(term)) for term in _tree.flatten(loss)]
    trace.losses += [] if is_penalty else terms
    trace.latest_losses += [AddedLoss(x, frozenset([*trace.callers, layer])) for x in terms]
