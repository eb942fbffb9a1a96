"""What Keras scripts can ask about how a step runs, when in pynet it is one compiled program."""

from typing import Any

from pynet import config

_PARTS_OF_THE_STEP = "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"


def refuse_overrides(cls: type) -> None:
    """Raise if a user's class defines a part of the step."""
    for name in _PARTS_OF_THE_STEP:
        if hasattr(cls, name) and not config.is_built_in(getattr(cls, name)):
            raise TypeError(
                f"{cls.__name__} defines {name}, which cannot be replaced. Use add_loss in "
                "call, or your own loss or optimizer."
            )


def check_hints(
    run_eagerly: Any, steps_per_execution: Any, jit_compile: Any, auto_scale_loss: Any
) -> None:
    """Raise unless these arguments of `compile` are valid, and leave the results as they are."""
    if run_eagerly:
        raise ValueError(
            f"compile: run_eagerly={run_eagerly!r} is not supported: your code is traced into one "
            "native program, and never runs on a batch. To see a tensor's values, make it the "
            "output of a Model."
        )
    config.check_count("compile: steps_per_execution", steps_per_execution)
    config.check_choice("compile: jit_compile", jit_compile, "auto", True, False, None)
    config.check_choice("compile: auto_scale_loss", auto_scale_loss, True, False)  # for float16
