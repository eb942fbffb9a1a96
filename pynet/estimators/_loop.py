# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The per-sample loop of every linear model. Cython compiles it, and it runs without the GIL.

It checks nothing: `Rows` has validated the indices, and `Descent` sizes all the other arrays.
Weights have the shape (features, outputs), so one pass over a row trains every class.
"""

import cython
import numpy as np
from cython import bint, double, longlong, p_double, p_longlong, p_uint, p_void, pointer, ulonglong
from cython.cimports.cpython.buffer import PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cython.cimports.libc.math import copysign, exp, fabs, log, pow, sqrt
from cython.cimports.pynet.estimators._intrinsics import fetch_add, prefetch

from pynet.estimators import schedule as _schedule

real = cython.fused_type(cython.float, cython.double)

LOSSES = (
    "hinge", "squared_hinge", "perceptron", "log_loss", "modified_huber",
    "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive",
)  # fmt: skip
HINGE = cython.declare(cython.int, LOSSES.index("hinge"))
PERCEPTRON = cython.declare(cython.int, LOSSES.index("perceptron"))
LOG_LOSS = cython.declare(cython.int, LOSSES.index("log_loss"))
MODIFIED_HUBER = cython.declare(cython.int, LOSSES.index("modified_huber"))
SQUARED_ERROR = cython.declare(cython.int, LOSSES.index("squared_error"))
HUBER = cython.declare(cython.int, LOSSES.index("huber"))
INSENSITIVE = cython.declare(cython.int, LOSSES.index("epsilon_insensitive"))

# Rows that a worker claims at once: few enough that all workers are at nearly the same step.
CLAIM = cython.declare(longlong, 128)
CACHE_LINE = cython.declare(longlong, 64)
LEAST_SCALE = cython.declare(double, _schedule.LEAST_SCALE)
# Where the rate is too large for a row, a step removes this share of its error. Removing all of it
# would fit each row's noise.
CAUTIOUS_SHARE = cython.declare(double, 0.25)
GENTLE_RATE = cython.declare(double, 0.01)  # too small to unsettle an intercept, so never damped
NEAR_BYTES = cython.declare(longlong, 512 << 10)  # of weights that stay in a level-2 cache
SHORT_ROW = cython.declare(longlong, 48)  # entries that are fetched with no look at a row's length
MULTIPLIER = cython.declare(ulonglong, 6364136223846793005)  # of Knuth's 64-bit generator

Point = cython.struct(loss=double, slope=double)
Row = cython.struct(first=longlong, size=longlong, columns=p_uint, is_dense=bint)
Schedule = cython.struct(  # see the class of that name
    eta=double, power=double, delay=double, l1=double, l2=double, fits_intercept=bint,
    intercept_share=double, average_from=double,
    step=double, scale=double, owed=double, scale_sum=double, step_sum=double,
)  # fmt: skip
# A step's rates, and the schedule's totals from before it.
Step = cython.struct(
    rate=double, intercept_rate=double, scale=double, scale_sum=double, step_sum=double
)
# What a step needs for the L1 penalty and the average. As a copy, it can stay in registers.
Books = cython.struct(paid=p_void, offsets=p_double, scale=double, owed=double, scale_sum=double)


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def margin_loss(kind: cython.int, margin: double, exact: bint) -> Point:
    """Return a loss of label × score and its slope. Unless `exact`, only the slope is right."""
    gap: double = max(1 - margin, 0.0)
    if kind == LOG_LOSS:
        inverse: double = 1 + exp(min(margin, 700.0))  # of the wrong label's probability
        return Point(log(inverse) - min(margin, 700.0) if exact else 0.0, -1 / inverse)
    if kind == HINGE:
        return Point(gap, -1.0 if margin <= 1 else 0.0)
    if kind == PERCEPTRON:  # the slope is (sign(margin) - 1) / 2
        return Point(max(-margin, 0.0), -1.0 if margin < 0 else -0.5 if margin == 0 else 0.0)
    if kind == MODIFIED_HUBER and margin < -1:
        return Point(-4 * margin, -4.0)
    return Point(gap * gap, -2 * gap)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def residual_loss(kind: cython.int, residual: double, epsilon: double) -> Point:
    """Return a loss of score - target, and its slope."""
    sign: double = 1.0 if residual > 0 else -1.0
    excess: double = max(fabs(residual) - epsilon, 0.0)
    if kind == SQUARED_ERROR or (kind == HUBER and excess == 0):
        return Point(residual * residual / 2, residual)
    if kind == HUBER:
        return Point(epsilon * (excess + epsilon / 2), sign * epsilon)
    if kind == INSENSITIVE:
        return Point(excess, sign if excess > 0 else 0.0)
    return Point(excess * excess, 2 * sign * excess)


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def advance(schedule: pointer[Schedule]) -> Step:
    """Move the schedule on by one step, and return that step."""
    age: double = schedule.step + schedule.delay
    if schedule.power != 1:  # the regressor's default power is worth sparing a call
        age = sqrt(sqrt(age)) if schedule.power == 0.25 else pow(age, schedule.power)
    rate: double = schedule.eta / age
    damped: double = max(schedule.intercept_share * rate, min(rate, GENTLE_RATE))
    step = Step(
        rate,
        damped if schedule.fits_intercept else 0.0,
        schedule.scale,
        schedule.scale_sum,
        schedule.step_sum,
    )
    # A penalty so strong that the decay would be 0 or less clears the weights.
    schedule.scale *= max(1 - schedule.l2 * rate, LEAST_SCALE * LEAST_SCALE)
    schedule.owed += schedule.l1 * rate
    if 0 < schedule.average_from <= schedule.step:
        schedule.scale_sum += schedule.scale
        schedule.step_sum += 1
    schedule.step += 1
    return step


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def prefetch_span(start: p_void, size: longlong) -> cython.void:
    """Start to load each cache line of `size` bytes."""
    line: cython.size_t = cython.cast(cython.size_t, start) & -CACHE_LINE
    while line < cython.cast(cython.size_t, start) + size:
        prefetch(cython.cast(p_void, line))
        line += CACHE_LINE


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def view(like: pointer[real], memory: p_void) -> pointer[real]:
    """Return memory as numbers of the same float type as `like`."""
    if real is cython.float:
        return cython.cast(cython.p_float, memory)
    else:  # noqa: RET505 (Cython keeps only the branch that suits the type)
        return cython.cast(p_double, memory)


@cython.cfunc
@cython.exceptval(check=True)
def address(array) -> p_void:
    """Return where a contiguous array begins, or NULL for None."""
    if array is None:
        return cython.NULL
    buffer = cython.declare("Py_buffer")
    PyObject_GetBuffer(array, cython.address(buffer), PyBUF_SIMPLE)
    start: p_void = buffer.buf
    PyBuffer_Release(cython.address(buffer))
    return start


def shuffle(order: longlong[::1], seed: ulonglong):
    """Put the numbers in a random order. This takes a fifth of the time of NumPy's shuffle."""
    last: longlong
    for last in range(order.shape[0] - 1, 0, -1):
        seed = seed * MULTIPLIER + 1
        fraction: double = cython.cast(longlong, seed >> 12) / 2.0**52
        other: longlong = cython.cast(longlong, fraction * (last + 1))
        order[last], order[other] = order[other], order[last]


@cython.final
@cython.cclass
class Worker:
    """One thread's part in a `Descent`. Workers share its weights, and take no lock."""

    schedule = cython.declare(Schedule, visibility="readonly")
    """A copy that also passes through the others' steps, so all workers' copies end up equal."""
    _owners: list  # of the memory behind the pointers

    # See `Rows`.
    single: bint
    values: p_void
    columns: p_uint
    starts: p_longlong
    features: longlong
    # See `Task`.
    kind: cython.int
    epsilon: double
    curvature: double
    mean_weight: double
    targets: p_double
    row_weights: p_double
    class_weights: p_double
    outputs: longlong
    reports_loss: bint
    # See `Descent`.
    active: cython.p_char
    weights: p_void
    intercepts: p_double
    paid: p_void
    weight_offsets: p_double
    intercept_offsets: p_double
    # See `begin`.
    order: p_longlong
    count: longlong
    cursor: p_longlong
    first_step: double
    # This worker's own.
    step: Step
    position: longlong
    claimed: longlong
    moves: bint
    scores: p_void
    changes: p_void
    losses: p_double
    held: p_double  # changes of the intercepts that the other workers cannot see yet
    held_rate: double
    hold_limit: double

    def __init__(self, descent):
        rows, task = descent.rows, descent.task
        self.single, self.features = rows.values.dtype == np.float32, rows.features
        self.values = address(rows.values)
        self.columns = cython.cast(p_uint, address(rows.columns))
        self.starts = cython.cast(p_longlong, address(rows.starts))

        self.kind = LOSSES.index(task.loss)
        self.epsilon, self.curvature = task.epsilon, task.curvature
        self.mean_weight = task.mean_weight
        self.targets = cython.cast(p_double, address(task.targets))
        self.row_weights = cython.cast(p_double, address(task.row_weights))
        self.class_weights = cython.cast(p_double, address(task.class_weights))
        self.outputs, self.reports_loss = task.outputs, descent.reports_loss

        self.active = cython.cast(cython.p_char, address(descent.active))
        self.weights, self.paid = address(descent.weights), address(descent.paid)
        self.intercepts = cython.cast(p_double, address(descent.intercepts))
        self.weight_offsets = cython.cast(p_double, address(descent.weight_offsets))
        self.intercept_offsets = cython.cast(p_double, address(descent.intercept_offsets))

        padding = 16  # so that no other worker's memory shares a cache line
        scratch = np.zeros((4, task.outputs + 2 * padding))[:, padding:]
        self.scores, self.changes = address(scratch[0]), address(scratch[1])
        self.held = cython.cast(p_double, address(scratch[2]))
        self.losses = cython.cast(p_double, address(scratch[3]))
        self._owners = [None, scratch, *vars(descent).values()]

    def begin(self, schedule, order, cursor, hold_limit):
        """Join in a stretch of steps on these rows, of which `cursor[0]` have been claimed.

        Changes of the intercepts may wait until their rates sum to `hold_limit`.
        """
        self._owners[0] = order, cursor
        self.schedule, self.first_step = vars(schedule), schedule.step
        self.order = cython.cast(p_longlong, address(order))
        self.cursor = cython.cast(p_longlong, address(cursor))
        self.count, self.hold_limit = len(order), hold_limit
        self.position = self.claimed = 0

    def take_losses(self):
        """Return each output's sum of the losses of this worker's rows, and start them again."""
        k: longlong
        sums = [self.losses[k] for k in range(self.outputs)]
        for k in range(self.outputs):
            self.losses[k] = 0
        return sums

    def run(self):
        """Train on rows until the stretch has none left, or the scale has to be folded."""
        with cython.nogil:
            while self.read():
                self.write()

    @cython.ccall
    @cython.nogil
    @cython.exceptval(check=False)
    def read(self) -> bint:
        """Take the next row and work out its step. Return False if there is none."""
        if self.position == self.claimed:
            self.position = fetch_add(self.cursor, CLAIM)
            self.claimed = min(self.position + CLAIM, self.count)
        schedule: pointer[Schedule] = cython.address(self.schedule)
        goal: double = self.first_step + min(self.position + 1, self.count)
        while schedule.step < goal and not schedule.scale < LEAST_SCALE:  # NaN goes on to fail
            self.step = advance(schedule)
        if schedule.step <= self.first_step + self.position:  # no row is left, or a fold is due
            self.publish_intercepts()
            return False
        if self.single and self.outputs == 1:  # a constant lets the compiler drop loops and strides
            find_step(self, cython.cast(cython.p_float, self.weights), 1)
        elif self.single:
            find_step(self, cython.cast(cython.p_float, self.weights), self.outputs)
        elif self.outputs == 1:
            find_step(self, cython.cast(p_double, self.weights), 1)
        else:
            find_step(self, cython.cast(p_double, self.weights), self.outputs)
        return True

    @cython.ccall
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self) -> cython.void:
        """Take the step that `read` has worked out."""
        if self.single:
            take_step(self, cython.cast(cython.p_float, self.weights))
        else:
            take_step(self, cython.cast(p_double, self.weights))
        if self.held_rate > self.hold_limit:
            self.publish_intercepts()
        self.position += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def publish_intercepts(self) -> cython.void:
        k: longlong
        for k in range(self.outputs):
            self.intercepts[k] += self.held[k]
            if self.intercept_offsets:
                self.intercept_offsets[k] -= self.held[k] * self.step.step_sum
            self.held[k] = 0
        self.held_rate = 0

    @cython.inline
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def sample(self, ahead: longlong) -> longlong:
        """Return the number of the row that comes so many steps from now."""
        return self.order[min(self.position + ahead, self.count - 1)]

    @cython.inline
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def row(self, ahead: longlong) -> Row:
        sample: longlong = self.sample(ahead)
        if not self.starts:
            return Row(sample * self.features, self.features, self.columns, True)
        first: longlong = self.starts[sample]
        return Row(first, self.starts[sample + 1] - first, self.columns + first, False)


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def prefetch_entries(x: pointer[real], row: Row, first: longlong) -> cython.void:
    """Start to load 16 entries of a sparse row, or its end."""
    prefetch(x + min(first, row.size))
    prefetch(x + min(first + 8, row.size))
    prefetch(row.columns + min(first, row.size))


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def look_ahead(worker: Worker, weights: pointer[real], outputs: longlong) -> cython.void:
    """Shuffled rows miss the cache three times in a chain, so fetch each link some steps early."""
    sample: longlong = worker.sample(20)
    prefetch(worker.targets + sample)
    if worker.row_weights:
        prefetch(worker.row_weights + sample)
    row: Row = worker.row(10)
    x: pointer[real] = view(weights, worker.values) + row.first
    if row.is_dense:  # the processor follows a longer row
        prefetch_span(x, min(row.size * cython.sizeof(x[0]), 128 * CACHE_LINE))
        return
    j: longlong
    for j in range(0, SHORT_ROW, 16):  # a fixed count mispredicts no branch
        prefetch_entries(x, row, j)
    for j in range(SHORT_ROW, min(row.size + 16, 1024), 16):  # the processor follows the rest
        prefetch_entries(x, row, j)
    prefetch(worker.starts + sample)
    if worker.features * outputs * cython.sizeof(weights[0]) <= NEAR_BYTES:
        return
    row = worker.row(3)
    if outputs == 1:
        for j in range(row.size):
            prefetch(weights + row.columns[j])
    else:
        for j in range(row.size):
            prefetch_span(weights + row.columns[j] * outputs, outputs * cython.sizeof(weights[0]))


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def dot(row: Row, x: pointer[real], other: pointer[real], stride: longlong) -> double:
    """Return x times every `stride`-th number of `other`, or with no stride times x itself.

    The column picks the partial sum, so a dense row and its sparse copy give the same bits.
    """
    sums = cython.declare(double[8], [0, 0, 0, 0, 0, 0, 0, 0])
    done: longlong = row.size & -8 if row.is_dense else 0
    j: longlong
    i: longlong
    for j in range(0, done, 8):
        for i in range(8):
            sums[i] += cython.cast(double, x[j + i]) * other[(j + i) * max(stride, 1)]
    for j in range(done, row.size):
        column: longlong = row.columns[j]
        sums[column & 7] += cython.cast(double, x[j]) * other[column * stride if stride else j]
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def score(worker: Worker, weights: pointer[real], row: Row, outputs: longlong) -> cython.void:
    """scores = x @ weights. The sums of four outputs at a time stay in registers."""
    x: pointer[real] = view(weights, worker.values) + row.first
    scores: pointer[real] = view(weights, worker.scores)
    active: cython.p_char = worker.active
    j: longlong
    k: longlong
    block: longlong
    if outputs < 4:
        for k in range(outputs):
            if active[k]:
                scores[k] = dot(row, x, weights + k, outputs)
        return
    for block in range((outputs + 3) // 4):
        k = min(4 * block, outputs - 4)  # the last four may overlap the ones before
        if not (active[k] | active[k + 1] | active[k + 2] | active[k + 3]):
            continue
        a: real = 0
        b: real = 0
        c: real = 0
        d: real = 0
        for j in range(row.size):
            w: pointer[real] = weights + row.columns[j] * outputs + k
            a, b, c, d = a + x[j] * w[0], b + x[j] * w[1], c + x[j] * w[2], d + x[j] * w[3]
        scores[k], scores[k + 1], scores[k + 2], scores[k + 3] = a, b, c, d


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def reach(worker: Worker, x: pointer[real], row: Row) -> double:
    """Return the share of a quadratic loss's error that a step of weight 1 would remove."""
    return worker.curvature * (worker.step.rate * dot(row, x, x, 0) + worker.step.intercept_rate)


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_step(worker: Worker, weights: pointer[real], outputs: longlong) -> cython.void:
    """Set each output's entry of `changes`: what its weights gain for each unit of input."""
    row: Row = worker.row(0)
    look_ahead(worker, weights, outputs)
    score(worker, weights, row, outputs)

    x: pointer[real] = view(weights, worker.values) + row.first
    scores: pointer[real] = view(weights, worker.scores)
    changes: pointer[real] = view(weights, worker.changes)
    step: Step = worker.step
    target: double = worker.targets[worker.sample(0)]
    row_weight: double = worker.row_weights[worker.sample(0)] if worker.row_weights else 1.0
    share: double = reach(worker, x, row) if worker.curvature else 0.0
    caution: double = 1.0
    if share * worker.mean_weight > 1:  # not the row's own, so that a heavier row never counts less
        caution = CAUTIOUS_SHARE / (share * worker.mean_weight)
    rate: double = step.rate / worker.schedule.scale
    point: Point
    k: longlong
    worker.moves = False
    for k in range(outputs):
        if not worker.active[k]:
            changes[k] = 0
            continue
        label: double = target
        weight: double = row_weight
        if worker.class_weights:  # the target is a class, and this output sets one against the rest
            label = 1.0 if target == k else -1.0
            weight *= worker.class_weights[k] if target == k else 1.0
        output: double = scores[k] * step.scale + worker.intercepts[k] + worker.held[k]
        if worker.kind <= MODIFIED_HUBER:
            point = margin_loss(worker.kind, label * output, worker.reports_loss)
            point.slope *= label
        else:
            point = residual_loss(worker.kind, output - label, worker.epsilon)
        worker.losses[k] += weight * point.loss
        weight *= caution
        if weight * share > 1:  # a step past the row's own minimum is how descent diverges
            weight = 1 / share
        changes[k] = -rate * weight * point.slope
        worker.held[k] -= step.intercept_rate * weight * point.slope
        worker.moves |= changes[k] != 0
    if worker.moves:
        worker.held_rate += step.intercept_rate * row_weight


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_row(
    row: Row, x: pointer[real], weights: pointer[real], stride: longlong, change: real
) -> cython.void:
    """Add x times `change` to every `stride`-th weight."""
    j: longlong
    if row.is_dense and stride == 1:
        for j in range(row.size):
            weights[j] += x[j] * change
    else:
        for j in range(row.size):
            weights[row.columns[j] * stride] += x[j] * change


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def take_step(worker: Worker, weights: pointer[real]) -> cython.void:
    """weights += outer(x, changes)."""
    if worker.paid or worker.weight_offsets:
        take_lazy_step(worker, weights)
        return
    row: Row = worker.row(0)
    x: pointer[real] = view(weights, worker.values) + row.first
    changes: pointer[real] = view(weights, worker.changes)
    outputs: longlong = worker.outputs
    j: longlong
    k: longlong
    for k in range(0, outputs & -4, 4):
        a, b, c, d = changes[k], changes[k + 1], changes[k + 2], changes[k + 3]
        for j in range(row.size if a or b or c or d else 0):
            w: pointer[real] = weights + row.columns[j] * outputs + k
            w[0], w[1], w[2], w[3] = (
                w[0] + x[j] * a,
                w[1] + x[j] * b,
                w[2] + x[j] * c,
                w[3] + x[j] * d,
            )
    for k in range(outputs & -4, outputs):
        if changes[k]:
            add_row(row, x, weights + k, outputs, changes[k])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def take_lazy_step(worker: Worker, weights: pointer[real]) -> cython.void:
    """Take a step that also keeps up with the L1 penalty or the average."""
    row: Row = worker.row(0)
    x: pointer[real] = view(weights, worker.values) + row.first
    books = Books(
        worker.paid,
        worker.weight_offsets,
        worker.schedule.scale,
        worker.schedule.owed,
        worker.step.scale_sum,
    )
    j: longlong
    k: longlong
    for k in range(worker.outputs):
        if not worker.active[k]:
            continue
        change: real = view(weights, worker.changes)[k]
        if row.is_dense and worker.outputs == 1:
            for j in range(row.size):
                move_weight(books, weights, j, x[j], change)
        else:
            for j in range(row.size):
                move_weight(books, weights, row.columns[j] * worker.outputs + k, x[j], change)


@cython.inline
@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def move_weight(
    books: Books, weights: pointer[real], at: longlong, x: real, change: real
) -> cython.void:
    """Change one weight, collect the L1 penalty that it owes, and keep its average right."""
    old: real = weights[at]
    new: real = old + x * change
    if books.paid:
        paid: pointer[real] = view(weights, books.paid) + at
        sign: double = copysign(1.0, new)
        # A worker at a later step may have collected more than is owed at this one.
        due: double = max(books.owed - sign * paid[0], 0.0) / books.scale
        cut: real = sign * min(fabs(new), due if x else 0.0)  # a stored zero acts as an absent one
        new -= cut
        paid[0] += cut * books.scale
    weights[at] = new
    if books.offsets:
        books.offsets[at] -= (cython.cast(double, new) - old) * books.scale_sum
