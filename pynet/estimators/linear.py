"""What the linear estimators share: from scikit-learn's parameters to a descent, and back."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from pynet import _affinity, config, runtime
from pynet._typing import Array
from pynet.estimators import inputs
from pynet.estimators._loop import shuffle
from pynet.estimators.descent import Coefficients, Descent, Rows, Task
from pynet.estimators.inputs import Matrix
from pynet.estimators.plateau import Plateau, lowered_rate, warn_unconverged
from pynet.estimators.schedule import Schedule


class Average(NamedTuple):
    """What `partial_fit` needs to go on, when `coef_` is an average and not the latest weights."""

    latest: Coefficients
    sums: Coefficients
    steps: Array

    def mean(self) -> Coefficients:
        """Return the average or, for an output that finished before it began, the latest."""
        means = [latest.astype(float) for latest in self.latest]
        for total, mean in zip(self.sums, means, strict=True):
            np.divide(total, self.steps, out=mean, where=self.steps > 0)
        return Coefficients(*means)


@dataclass(eq=False, repr=False, kw_only=True)
class _Parameters:
    alpha: float = 0.0001
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 0.001
    shuffle: bool = True
    verbose: int = 0
    n_jobs: int | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False


class LinearEstimator(_Parameters, BaseEstimator):  # type: ignore[misc]
    """A linear model that is trained one row at a time."""

    _losses: ClassVar[tuple[str, ...]]
    _is_classical = False  # if so, only a penalty makes it damp the intercept

    coef_: Any
    intercept_: Array
    t_: float
    _average: Average | None
    _density: float
    _shuffler: np.random.BitGenerator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train from zeros, from the given coefficients or, with `warm_start`, from the last."""
        self._check_parameters()
        with inputs.all_or_nothing(self):
            x, task = self._read(X, y, sample_weight)
            self._fit(x, task, coef_init, intercept_init)
        return self

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory after an L1 penalty."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = _dense(self.coef_)
        return self

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        return _apply(inputs.read(self, x, reset=False), self.coef_.T, self.intercept_)

    def _check_parameters(self) -> None:
        config.check_choice("loss", self.loss, *self._losses)
        config.check_choice("penalty", self.penalty, "l2", "l1", "elasticnet", None)
        rules = "constant", "optimal", "invscaling", "adaptive"
        config.check_choice("learning_rate", self.learning_rate, *rules)
        for name in "fit_intercept", "shuffle", "early_stopping", "warm_start", "hogwild":
            config.check_choice(name, getattr(self, name), True, False)
        for name in "alpha", "epsilon", "eta0", "power_t":
            config.check_range(name, getattr(self, name), 0)
        config.check_count("max_iter", self.max_iter)
        config.check_count("n_iter_no_change", self.n_iter_no_change)
        config.check_count(
            "average", int(self.average) if self.average in (0, 1) else self.average, 0
        )
        config.check_range("validation_fraction", self.validation_fraction, 0, 1, below=True)
        if self.tol is not None:
            config.check_range("tol", self.tol, 0)
        if self.penalty == "elasticnet":
            config.check_range("l1_ratio", self.l1_ratio, 0, 1)
        divisor = "alpha" if self.learning_rate == "optimal" else "eta0"
        if getattr(self, divisor) == 0:
            raise ValueError(f"{divisor} must be above 0 for learning_rate={self.learning_rate!r}")

    def _fit(self, x: Matrix, task: Task, coef_init: Any, intercept_init: Any) -> None:
        """Train until the cost stops falling, or for `max_iter` epochs."""
        if inputs.starts_warm(self):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        rows, random = Rows.of(x), check_random_state(self.random_state)
        self._restart(rows, random)
        watches_loss = self.verbose or (self.tol is not None and not self.early_stopping)
        start = _start(x, task.outputs, coef_init, intercept_init)
        descent = self._descent(rows, task, start, bool(watches_loss))
        order, score = np.arange(rows.samples, dtype=np.int64), None
        if self.early_stopping:
            strata = task.targets if is_classifier(self) else None
            kept, held = inputs.hold_out(rows.samples, self.validation_fraction, strata, random)
            order, score = order[kept], self._scorer(x[held], task, held)
        self._run(descent, order, score)
        self._keep(descent)

    def _partial_fit(self, x: Matrix, task: Task) -> None:
        """Train for one more epoch."""
        if self.early_stopping:
            raise ValueError("partial_fit makes one pass, so early_stopping must be False")
        rows = Rows.of(x)
        if not self.__sklearn_is_fitted__():
            self._restart(rows, check_random_state(self.random_state))
            start = _start(x, task.outputs, None, None)
        elif self._average is not None:
            latest = self._average.latest
            start = _start(x, task.outputs, latest.weights.T, latest.intercepts)
        else:
            start = _start(x, task.outputs, self.coef_, self.intercept_)
        descent = self._descent(rows, task, start, bool(self.verbose))
        with ThreadPoolExecutor(descent.threads, initializer=_affinity.unbind) as pool:
            self._epoch(descent, np.arange(rows.samples, dtype=np.int64), pool, 1)
        self._keep(descent)

    def _restart(self, rows: Rows, random: np.random.RandomState) -> None:
        self.t_, self._average, self._density = 1.0, None, rows.density()
        self._shuffler = np.random.PCG64(random.randint(1 << 31))

    def _descent(self, rows: Rows, task: Task, start: Coefficients, reports_loss: bool) -> Descent:
        l1_share = {"l1": 1.0, "elasticnet": self.l1_ratio}.get(self.penalty, 0.0)
        strength = 0.0 if self.penalty is None else self.alpha
        # An intercept is in every row. Damped by the density, it moves as an average weight does.
        share = 1.0 if self._is_classical and not strength else self._density
        schedule = Schedule(
            *self._rate_formula(),
            l1=strength * l1_share,
            l2=strength * (1 - l1_share),
            fits_intercept=self.fit_intercept,
            intercept_share=share,
            average_from=int(self.average),
            step=self.t_,
        )
        return Descent(rows, task, schedule, start, self._threads(), reports_loss)

    def _rate_formula(self) -> tuple[float, float, float]:
        """Return `eta`, `power` and `delay` of the schedule."""
        if self.learning_rate == "optimal":  # the first rate is alpha ** -0.25
            return 1 / self.alpha, 1, self.alpha**-0.75 - 1
        return self.eta0, self.power_t if self.learning_rate == "invscaling" else 0, 0

    def _threads(self) -> int:
        jobs = 1 if self.n_jobs is None else self.n_jobs
        if not isinstance(jobs, int | np.integer) or jobs == 0:
            raise ValueError(f"n_jobs must be None or a whole number other than 0, not {jobs!r}")
        # Later steps repair a weight's lost update, but nothing repairs its running average.
        if not self.hogwild or self.average:
            return 1
        available = runtime.get_num_threads()
        wanted = available if self.n_jobs is None else jobs if jobs > 0 else available + 1 + jobs
        # With more than this, the rows in flight would between them update every weight.
        disjoint = 1 / self._density if self._density else 1
        return max(1, int(min(wanted, available, disjoint)))

    def _run(
        self, descent: Descent, order: Array, score: Callable[[Descent], float] | None
    ) -> None:
        """Train until each output's cost has had a plateau at the last rate."""
        outputs = range(descent.task.outputs)
        # The losses are weighted, and the scale of the weights must not decide when they level off.
        unit = 1.0 if score else descent.task.mean_weight
        plateaus = [Plateau(unit * (self.tol or 0), self.n_iter_no_change) for _ in outputs]
        improving = set(outputs)
        with ThreadPoolExecutor(descent.threads, initializer=_affinity.unbind) as pool:
            for epoch in range(1, int(self.max_iter) + 1):
                losses = self._epoch(descent, order, pool, epoch)
                if self.tol is None:
                    continue
                costs = (
                    [-score(descent)] * len(outputs) if score else descent.with_penalties(losses)
                )
                if level := [k for k in improving if plateaus[k].is_reached(costs[k])]:
                    improving.difference_update(level)
                    if not (rate := lowered_rate(self.learning_rate, descent.schedule.eta)):
                        descent.finish(level)
                        if not improving:
                            return
                    elif not improving:  # they share the rate, so it waits for the last of them
                        descent.schedule.eta, improving = rate, set(outputs)
        if self.tol is not None:
            warn_unconverged(f"max_iter={self.max_iter} was reached. Raise it for a better fit.")

    def _epoch(self, descent: Descent, order: Array, pool: Executor, epoch: int) -> list[float]:
        if self.shuffle:
            shuffle(order, self._shuffler.random_raw())
        losses = descent.run_epoch(order, pool)
        self.n_iter_ = epoch
        self._check_finite(sum(losses))
        if self.verbose:
            active = descent.active
            part = "" if active.all() else f", for {active.sum()} of the {len(active)} classes"
            print(f"Epoch {epoch}: loss {sum(losses):.6f}{part}")
        return losses

    def _check_finite(self, total: float) -> None:
        if not math.isfinite(total):
            raise FloatingPointError(
                f"training diverged in epoch {self.n_iter_}. Scale the data, with StandardScaler "
                "for example, or lower the learning rate."
            )

    def _scorer(self, x: Matrix, task: Task, held: Array) -> Callable[[Descent], float]:
        """Return a function that scores the held-out rows, for as long as all outputs train."""
        weights = None if task.row_weights is None else task.row_weights[held]

        def score(descent: Descent) -> float:
            outputs = _apply(x, descent.weights, 0.0) * descent.schedule.scale + descent.intercepts
            return self._score_outputs(outputs, task.targets[held], weights)

        return score

    def _score_outputs(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _keep(self, descent: Descent) -> None:
        """Set the fitted attributes."""
        result = descent.settle()
        self._check_finite(sum(float(np.einsum("i->", x.ravel())) for x in result))
        earlier, self._average = self._average, None
        if descent.schedule.step_sum:
            sums, steps = descent.sums()
            if earlier is not None:
                sums, steps = Coefficients(*map(np.add, sums, earlier.sums)), steps + earlier.steps
            self._average = Average(result, sums, steps)
            result = self._average.mean()
        weights, self.intercept_ = (x.astype(descent.weights.dtype, copy=False) for x in result)
        self.coef_ = weights.T if is_classifier(self) else weights[:, 0]
        self.t_ = descent.schedule.step


def _start(x: Matrix, outputs: int, coef: Any, intercept: Any) -> Coefficients:
    """Return new coefficients: copies of the given ones, or zeros."""
    start = Coefficients(np.zeros((x.shape[1], outputs), x.dtype), np.zeros(outputs))
    for name, given, own in ("coef", coef, start.weights.T), ("intercept", intercept, start[1]):
        if given is not None:
            values = np.array(_dense(given), ndmin=own.ndim, copy=None)
            if values.shape != own.shape:
                raise ValueError(
                    f"the starting {name} has shape {values.shape}, but this data needs {own.shape}"
                )
            own[...] = values
            if not np.isfinite(own).all():
                raise ValueError(f"the starting {name} holds NaN or infinity")
    return start


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _apply(x: Matrix, weights: Any, intercepts: Any) -> Array:
    outputs: Array = _dense(x @ weights) + intercepts
    return outputs
