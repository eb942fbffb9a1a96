"""Synchronous data-parallel training on the ranks of an MPI job."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NoReturn

from pynet import runtime
from pynet._typing import Array
from pynet.compiler import BadValueError
from pynet.compiler.boundary import CheckFinite
from pynet.data.sources import ArraySource, Batching, NoRowsError, StreamSource
from pynet.graph import Variable
from pynet.parallel import copies, shards
from pynet.parallel.cutting import cut
from pynet.parallel.exchange import Exchange
from pynet.parallel.world import World, join
from pynet.training.adapters import Batches, Examples
from pynet.training.diagnosis import DivergenceError
from pynet.training.recovery import Rollback
from pynet.training.step import SLICE_SECONDS, NotFiniteError, Step
from pynet.training.strategy import Runner, Strategy
from pynet.training.trainer import Trainer

_LENT_ROWS = 64  # enough labels to tell what "accuracy" means

_exchanges: weakref.WeakKeyDictionary[Step, Exchange] = weakref.WeakKeyDictionary()


class MPI(Strategy):
    """Ranks that each take a part of every batch, add up their gradients and make the same update.

    `batch_size` is the size of the whole batch. By default every rank passes the same data, and
    the result is that of one process. With `sharded`, each passes rows of its own, any number.

    Creating it starts MPI. From then on, an error on any rank ends the whole job.
    """

    def __init__(self, sharded: bool = False) -> None:
        self.sharded = sharded
        world = join()
        self.rank = world.rank
        """The number of this process, from 0."""
        self.size = world.size
        """The number of processes."""

    @contextlib.contextmanager
    def start(self, trainer: Trainer) -> Iterator[Runner]:
        trainer.check_native_on_cpu("MPI")
        world = join()
        rank = (_ShardRank if self.sharded else _Rank)(world, trainer)
        try:
            world.check_all_present()
            rank.check_agreed(sharded=bool(self.sharded))
            with _threads_limited_to(world.threads):
                yield rank
        except BaseException as error:
            if world.size > 1 and error is not rank.shared_error:
                world.abort(error)
            raise


@contextlib.contextmanager
def _threads_limited_to(count: int) -> Iterator[None]:
    """Within this `with` block, use no more threads, unless `set_num_threads` has said how many."""
    lowers = runtime.obey_openmp and count < runtime.get_num_threads()
    if lowers:
        runtime.set_num_threads(count)
    try:
        yield
    finally:
        if lowers:
            runtime.set_num_threads(None)


class _Rank(Runner):
    """One rank's part in a `fit` for which all have the same data."""

    updates_sparsely = False  # the ranks add up whole gradients

    def __init__(self, world: World, trainer: Trainer) -> None:
        self._world, self._trainer = world, trainer
        self.leads = world.rank == 0
        self.shared_error: Exception | None = None
        self._aligned: set[Variable] = set()

    # Agreeing.

    def anyone(self, condition: bool) -> bool:
        return self._world.anyone(condition)

    def shared(self, error: Exception) -> Exception:
        self.shared_error = error
        return error

    def check_agreed(self, **settings: object) -> None:
        first, *others = self._world.gather(settings)
        for rank, other in enumerate(others, 1):
            for name in first:
                if (value := other.get(name)) != first[name]:
                    self._refuse(name, f"rank 0 has {first[name]} and rank {rank} has {value}")

    def _refuse(self, name: str, difference: str) -> NoReturn:
        cure = " To give each rank its own rows, use MPI(sharded=True)." if name == "data" else ""
        message = f"fit: all ranks must agree on {name}, but {difference}.{cure}"
        raise self.shared(ValueError(message))

    def _check_same(self, examples: Examples | None) -> None:
        size = examples and f"{examples.rows} rows in {len(examples.feeds)} arrays"
        self.check_agreed(data=size or "no more batches")
        if examples and (difference := copies.difference(self._world, examples)):
            self._refuse("data", difference)

    def align(self) -> None:
        model, optimizer = self._trainer.model, self._trainer.optimizer
        weights, state = model.weights, self._trainer.state
        self.check_agreed(weights=[f"{x.dtype}{list(x.shape)}" for x in weights])
        # Rank 0 may have slots that others lack, and in another order, if it was loaded.
        numbers = {weight: number for number, weight in enumerate(weights)}
        own = [(numbers[x], name, y.shape) for (x, name), y in state.slots.items() if x in numbers]
        variables = [*weights, *(x for layer in model.walk() for x in layer._state)]
        variables += state.iterations, state.rate
        for number, name, shape in self._world.tell(own):
            variables.append(optimizer.slot(weights[number], name, shape=shape))  # type: ignore[arg-type]
        self._aligned = set()
        self._copy_from_first(variables)

    def _copy_from_first(self, variables: list[Variable]) -> None:
        for variable in variables:
            self._world.copy_from_first(variable.array)
            variable.storage.touch()
        self._aligned.update(variables)

    # Data.

    def arrays(self, examples: Examples, batching: Batching) -> ArraySource[Examples]:
        self._check_same(examples)
        return self._source(examples, batching)

    def _source(self, examples: Examples, batching: Batching) -> ArraySource[Examples]:
        source = ArraySource(examples, batching)
        shuffles = batching.shuffler is not None
        self.check_agreed(batch_size=source.size, steps=source.steps, shuffle=shuffles)
        return source

    def stream(self, source: StreamSource[Examples]) -> StreamSource[Examples]:
        return shards.Lockstep(source, self._meet)

    def _meet(self, batch: Examples | None) -> Examples | None:
        self._check_same(batch)
        return batch

    def _part(self, sizes: list[int], start: int, stop: int) -> shards.Part:
        return shards.part_of_copy(self._world.rank, self._world.size, start, stop)

    # Steps.

    def run(self, step: Step, batches: Batches, start: int, stop: int, sums: Array) -> int:
        if (exchange := _exchanges.get(step)) is None:
            exchange = _exchanges[step] = Exchange(cut(step))
        stop, sizes = self._begin(step, exchange, batches, stop)
        deadline, failed, late = time.perf_counter() + SLICE_SECONDS, False, False
        first = self._part(sizes, start, min(start + batches.batch_size, stop)).start
        while start < stop and not (failed or late):
            end = min(start + batches.batch_size, stop)
            part, late = self._part(sizes, start, end), time.perf_counter() > deadline
            failed, late = exchange.run(
                self._world, batches.data.feeds, batches.order, part, sums, late
            )
            start = end
        self._latest_rows = batches._replace(start=first, stop=part.stop)
        if failed:
            raise self._failure(step, exchange.fault, batches, part)
        if self.anyone(step.has_diverged(sums)):
            raise NotFiniteError
        return start

    def _begin(
        self, step: Step, exchange: Exchange, batches: Batches, stop: int
    ) -> tuple[int, list[int]]:
        """Settle what callbacks may have made different. Return where to stop, and ranks' rows."""
        rate = self._trainer.state.rate
        # A stream's first batch builds the model, and a user's step may read other variables too.
        read = [x for x in step.computation.structure.arguments if isinstance(x, Variable)]
        is_new = not self._aligned.issuperset(read)
        signatures, stops, sizes, rates, news = self._world.table(
            exchange.signature, stop, len(batches.data.feeds[0]), rate.array.item(), is_new
        ).T.tolist()
        if len(set(signatures)) > 1:
            rank = next(rank for rank, x in enumerate(signatures) if x != signatures[0])
            message = (
                f"fit: rank {rank} has another step than rank 0. All ranks need the same layers, "
                "frozen alike and with the same settings and constants, the same arguments of "
                "compile, and data of the same shapes."
            )
            raise self.shared(ValueError(message))
        if any(news):
            self.align()
            self._copy_from_first(read)
        if rate.array != rates[0]:
            rate.assign(rates[0])
        return int(min(stops)), list(map(int, sizes))

    def _failure(
        self,
        step: Step,
        fault: BadValueError | None,
        batches: Batches,
        part: shards.Part,
    ) -> Exception:
        """Return the error for a step that failed. Bad data is the error of the rank it is on."""
        if fault is not None and not isinstance(fault.node.op, CheckFinite):
            return step.explain(fault, batches)
        error = step.divergence(batches, part.start, part.stop)
        if isinstance(error, NotFiniteError):
            self._world.gather(None)  # ends here if another rank has left over its data
        return error

    def recover(
        self, failure: NotFiniteError, step: Step, batches: Batches, rollback: Rollback
    ) -> Exception:
        error = super().recover(failure, step, self._latest_rows, rollback)
        if not isinstance(error, DivergenceError):
            return error
        return max(self._world.gather(error), key=lambda found: found.is_located)


class _ShardRank(_Rank):
    """One rank's part in a `fit` for which each has rows of its own.

    The loop sees examples that count the rows of all ranks, though their feeds are this rank's.
    """

    def read(self, reader: Callable[[], list[Examples]]) -> list[Examples]:
        try:
            own = reader()
        except NoRowsError:
            own = []
        has_rows = self._world.gather(bool(own))
        if not any(has_rows):
            raise self.shared(NoRowsError("fit: no rank has any rows"))
        return own if all(has_rows) else self._lend(own, has_rows.index(True))

    def _lend(self, own: list[Examples], lender: int) -> list[Examples]:
        """Show ranks without rows what examples look like. Return `own`, or else empty ones."""
        samples = [x.part(0, _LENT_ROWS) for x in own if self._world.rank == lender]
        detached = [x._replace(feeds=tuple(feed.copy() for feed in x.feeds)) for x in samples]
        lent = self._world.tell(detached, lender)
        if not own:
            self._trainer.adopt(lent[0])
        return own or [x.part(0, 0) for x in lent]

    def arrays(self, examples: Examples, batching: Batching) -> ArraySource[Examples]:
        if (shuffler := batching.shuffler) is not None:
            batching = batching._replace(shuffler=lambda _: shuffler(examples.rows))
        rows = sum(self._world.gather(examples.rows))
        return self._source(examples._replace(rows=rows), batching)

    def _meet(self, batch: Examples | None) -> Examples | None:
        sizes = self._world.gather(batch.rows if batch else 0)
        if not any(sizes):
            return None
        own = [batch] if batch else []
        (batch,) = own if all(sizes) else self._lend(own, sizes.index(max(sizes)))
        return batch._replace(rows=sum(sizes))

    def _part(self, sizes: list[int], start: int, stop: int) -> shards.Part:
        return shards.part_of_shard(self._world.rank, sizes, start, stop)
