"""Where `pynet.parallel` meets the training loop. By default, one process runs batches in order."""

import contextlib
from collections.abc import Callable

from pynet._typing import Array
from pynet.data.sources import ArraySource, Batching, StreamSource
from pynet.training import diagnosis
from pynet.training.adapters import Batches, Examples
from pynet.training.recovery import Rollback
from pynet.training.step import NotFiniteError, Step
from pynet.training.trainer import Trainer


class Runner:
    """How one `fit` or evaluation runs its batches. This one takes them in order, in one process.

    Where there are several processes, each runs the same loop and makes the same calls.
    """

    leads = True
    """Whether this process is the one that prints and writes files."""
    updates_sparsely = True
    """Whether a step that could change only some rows of a table does so."""

    def run(self, step: Step, batches: Batches, start: int, stop: int, sums: Array) -> int:
        """Do as `Step.run` does."""
        return step.run(batches, start, stop, sums)

    def recover(
        self, failure: NotFiniteError, step: Step, batches: Batches, rollback: Rollback
    ) -> Exception:
        """Do as `diagnosis.recover` does, for the batches of the latest `run`."""
        return diagnosis.recover(failure, step, batches, rollback)

    def read(self, reader: Callable[[], list[Examples]]) -> list[Examples]:
        """Return the examples that `reader` makes of this process's arrays."""
        return reader()

    def arrays(self, examples: Examples, batching: Batching) -> ArraySource[Examples]:
        """Return the source of the batches of some examples."""
        return ArraySource(examples, batching)

    def stream(self, source: StreamSource[Examples]) -> StreamSource[Examples]:
        """Return the source to use for batches that the caller yields."""
        return source

    def check_agreed(self, **settings: object) -> None:
        """Raise unless all processes have these settings."""

    def anyone(self, condition: bool) -> bool:
        """Say whether a condition holds in any process."""
        return condition

    def align(self) -> None:
        """Give every process the leader's model."""

    def shared(self, error: Exception) -> Exception:
        """Return an error, noting that every process is about to raise it."""
        return error


ALONE = Runner()


class Strategy:
    """How `fit` runs batches. This one takes them in order, and gives each all the threads."""

    takes_streams = True
    """Whether it can train on batches that the caller yields."""

    def start(self, trainer: Trainer) -> contextlib.AbstractContextManager[Runner]:
        """Return a context, for the length of one `fit`, that holds its runner."""
        return contextlib.nullcontext(ALONE)
