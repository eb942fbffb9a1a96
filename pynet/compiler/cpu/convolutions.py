"""Chooses an algorithm for each convolution and each of its gradients, by its estimated work.

Work is counted in vector multiply-adds for one image.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pynet import ops
from pynet.compiler.cpu import layouts, winograd
from pynet.compiler.cpu.geometry import Geometry
from pynet.compiler.planning.epilogues import Fused
from pynet.compiler.planning.tasks import Target, dimensions, owner
from pynet.compiler.planning.views import SwapBlocks
from pynet.compiler.simplify import reshaped
from pynet.ir.rewriting import Uses, like
from pynet.ir.shapes import Rows, known_size
from pynet.ir.tensor import Primitive, Result, Tensor, in_order
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient
from pynet.ops.elementwise import OPCODES, Map, opcode_of
from pynet.ops.linear import MatMul
from pynet.ops.pooling import MaxPool, MaxUnpool
from pynet.ops.slicing import WHOLE, Slice, Unslice
from pynet.ops.window import Window

_STORE_WORK = 3
_COPY_WORK = 6
_ADD_INTO_WORK = 5
_LISTING_WORK = 6
_ALIGNED_LOAD_WORK, _SPLIT_LOAD_WORK = 1.15, 1.6  # of a multiply-add that reads its vector
_CALL_WORK = 600  # of one more kernel call in each step
_DOUBT = 1.15  # a roundabout algorithm must promise to win by this factor


class Direct(Primitive):
    """A kernel of csrc/kernels/convolution.cpp or depthwise.cpp, on images that need no padding."""

    role: str
    geometry: Geometry
    has_gaps: bool = False
    """Whether the kernel was widened with zeros, through which no NaN must pass."""


class SparseKernelGradient(Primitive):
    """(images, pooled gradient, argmax indices) → kernel."""

    geometry: Geometry
    pool: Window


class _Option(NamedTuple):
    work: float
    build: Callable[[], Tensor]


def _best(options: Iterator[_Option]) -> _Option:
    return min(options, key=lambda option: option.work)


def is_convolution(node: Tensor) -> bool:
    """Say whether a node still needs an algorithm."""
    op = node.op.product if isinstance(node.op, Fused) else node.op
    return isinstance(op, Conv | ConvInputGradient | ConvKernelGradient)


def decisive_operations(nodes: Sequence[Tensor]) -> set[Primitive]:
    """Return the operations on whose results a jump depends, such as that of ReLU's gradient.

    Elsewhere a rounding error stays small. Here it must not turn an exact zero or tie into a sign.
    """
    comparisons = (x for x in nodes if isinstance(x.op, Map) and OPCODES[x.op.opcode].compares)
    argmaxes = (x for x in nodes if type(x.op) is Result and type(x.inputs[0].op) is MaxPool)
    fused = (x for x in nodes if isinstance(x.op, Fused) and x.op.relu_gradient)
    masks = (x.inputs[-1] for x in (*fused, *(x for x in nodes if opcode_of(x) == "relu_gradient")))
    return {node.op for node in in_order([*comparisons, *argmaxes, *masks])}


def choose_algorithm(
    target: Target, decisive: set[Primitive], node: Tensor, uses: Uses
) -> Tensor | None:
    """Return the node computed by the best algorithm, or None if it is no convolution."""
    if not is_convolution(node):
        return None
    first, second, *rest = node.inputs
    chooser = _Chooser(target, first, node.op in decisive)
    match op := node.op:
        case Fused(Conv(window, groups)):
            geometry = Geometry.of(first, node, window, groups)
            options = chooser.forward(geometry, first, second, op, rest)
        case Conv(window, groups):
            options = chooser.depthwise(Geometry.of(first, node, window, groups), first, second)
        case ConvInputGradient(window=window, groups=groups):
            geometry = Geometry.of(node, first, window, groups)
            options = chooser.input_gradient(geometry, first, second)
        case ConvKernelGradient(window, groups):
            geometry = Geometry.of(first, second, window, groups)
            options = chooser.kernel_gradient(geometry, first, second)
    return _best(options).build()


def _swapped(kernel: Tensor, rows: int) -> Tensor:
    """Return the kernel as a stack of matrices with that many rows, each transposed."""
    return like(kernel, SwapBlocks(rows, dimensions(kernel)[3]), kernel)


def _as_pixels(images: Tensor) -> Tensor:
    count = known_size(images.shape[:3])
    return reshaped(images, (Rows(count) if images.has_rows else count, images.shape[3]))


def _reversed(kernel: Tensor) -> Tensor:
    """Return the kernel of the convolution that gives the input's gradient."""
    flipped = Slice(((None, None, -1), (None, None, -1), WHOLE, WHOLE))(kernel)
    return ops.swapaxes(flipped, 2, 3)


class _Chooser:
    """Lists the ways to compute a convolution over a certain batch."""

    def __init__(self, target: Target, batch: Tensor, is_decisive: bool) -> None:
        self.is_decisive = is_decisive
        self.target, self.dtype, self.rows = target, batch.dtype, batch.shape[0]
        self.images = max(dimensions(batch)[0] * (target.rows if batch.has_rows else 1), 1)

    def _vectors(self, elements: int) -> int:
        return self.target.vectors(elements, self.dtype)

    def _copy_work(self, geometry: Geometry) -> float:
        """Return the work of one pass over the input."""
        row = self._vectors(geometry.across.length * geometry.channels)
        return geometry.down.length * row * _COPY_WORK

    def _images(
        self, op: Primitive, lengths: tuple[int, int], channels: int, *inputs: Tensor
    ) -> Tensor:
        return Tensor(op, inputs, (self.rows, *lengths, channels), self.dtype)

    def _merging(self, geometry: Geometry, may_overshoot: bool = True) -> tuple[float, int]:
        """Return the least work of a direct product, and how many outputs share vectors in it.

        Few filters leave lanes idle. A wider kernel, mostly zeros, fills them with the next pixels.
        """

        def work(count: int) -> float:
            merged = geometry.merged(count)
            stores = merged.pixels * self._vectors(merged.filters)
            total = merged.direct_work(self.target, self.dtype) + stores * _STORE_WORK
            total += stores * _COPY_WORK if geometry.across.out_length % count else 0
            total += self._copy_work(merged) if merged.padded() != merged else 0
            return total if count == 1 else total * _DOUBT + count * _CALL_WORK / self.images

        is_plain = geometry.groups == geometry.across.dilation == 1
        narrow = is_plain and self._vectors(geometry.filters) <= 2
        counts = range(1, 17 if narrow else 2)
        return min(
            (work(n), n) for n in counts if may_overshoot or geometry.across.out_length % n == 0
        )

    def _tiling(self, geometry: Geometry, images: int) -> tuple[float, winograd.Tiling] | None:
        tiling = winograd.best_tiling(geometry, self.dtype, self.target, images)
        return tiling and (tiling.work(self.target, images) * _DOUBT, tiling)

    def _folding_work(self, geometry: Geometry) -> float:
        return 2 * self._copy_work(geometry) + 3 * _CALL_WORK / self.images

    def depthwise(self, geometry: Geometry, images: Tensor, kernel: Tensor) -> Iterator[_Option]:
        padded = geometry.padded()
        op, inputs = Direct("depthwise", padded), (layouts.pad(images, geometry, padded), kernel)
        yield _Option(0, lambda: self._images(op, geometry.out_lengths, geometry.filters, *inputs))

    def forward(
        self,
        geometry: Geometry,
        images: Tensor,
        kernel: Tensor,
        epilogue: Fused,
        rest: list[Tensor],
        has_gaps: bool = False,
    ) -> Iterator[_Option]:
        def product(op: Primitive, *operands: Tensor) -> Tensor:
            return self._images(
                epilogue.of(op), geometry.out_lengths, geometry.filters, *operands, *rest
            )

        if geometry.is_dense:
            yield _Option(0, lambda: product(MatMul(), images, reshaped(kernel, kernel.shape[2:])))
            return
        work, count = self._merging(geometry, may_overshoot=not epilogue.relu_gradient)

        def direct() -> Tensor:
            padded = geometry.merged(count).padded()
            op, source = (
                Direct("conv", padded, has_gaps or count > 1),
                layouts.pad(images, geometry, padded),
            )
            if count == 1:
                return product(op, source, kernel)
            others = [ops.concatenate([rest[0]] * count), *rest[1:]] if epilogue.bias else rest
            weights = layouts.merge_kernel(kernel, geometry, count)
            wide = self._images(
                epilogue.of(op), padded.out_lengths, padded.filters, source, weights, *others
            )
            shape = *wide.shape[:2], padded.across.out_length * count, geometry.filters
            return layouts.reframe(reshaped(wide, shape), geometry.out_lengths)

        yield _Option(work, direct)
        # Rounding within a tile would let a causal convolution's outputs depend on later inputs.
        if isinstance(owner(images).op, Unslice) and geometry.down.taps == 1:
            return
        if found := self._tiling(geometry, self.images):
            op, weights = (
                winograd.Winograd(found[1], self.is_decisive, has_gaps),
                winograd.transformed(kernel, found[1]),
            )
            yield _Option(found[0], lambda: product(op, images, weights))
        if geometry.can_unstride:
            operands = layouts.fold_images(images, geometry), layouts.fold_kernel(kernel, geometry)
            inner = _best(self.forward(geometry.unstrided(), *operands, epilogue, rest, True))
            yield inner._replace(work=inner.work + self._folding_work(geometry))

    def input_gradient(
        self, geometry: Geometry, gradient: Tensor, kernel: Tensor, has_gaps: bool = False
    ) -> Iterator[_Option]:
        if geometry.is_dense:
            operands = gradient, reshaped(kernel, kernel.shape[2:])
            dense = Fused(MatMul(transpose_b=True)), geometry.lengths, geometry.channels
            yield _Option(0, lambda: self._images(*dense, *operands))
            return
        padded = geometry.padded()

        def scatter() -> Tensor:
            role = "depthwise_input_gradient" if geometry.is_depthwise else "conv_input_gradient"
            weights = kernel if geometry.is_depthwise else _swapped(kernel, geometry.patch)
            result = self._images(
                Direct(role, padded), padded.lengths, geometry.channels, gradient, weights
            )
            return layouts.unpad(result, geometry)

        work = geometry.pixels * self._patch_vectors(geometry) * (geometry.filters + _ADD_INTO_WORK)
        yield _Option(work + self._copy_work(geometry), scatter)
        if geometry.can_reverse:
            plain = Fused(MatMul())
            reverse = _best(
                self.forward(geometry.reversed(), gradient, _reversed(kernel), plain, [], has_gaps)
            )
            yield _Option(
                reverse.work * _DOUBT, lambda: layouts.reframe(reverse.build(), geometry.lengths)
            )
        if geometry.can_unstride:
            folded = layouts.fold_kernel(kernel, geometry)
            inner = _best(self.input_gradient(geometry.unstrided(), gradient, folded, True))
            yield _Option(
                inner.work + self._folding_work(geometry),
                lambda: layouts.unfold_images(inner.build(), geometry),
            )

    def kernel_gradient(
        self, geometry: Geometry, images: Tensor, gradient: Tensor
    ) -> Iterator[_Option]:
        def kernel(op: Primitive, of: Geometry, *inputs: Tensor) -> Tensor:
            return Tensor(op, inputs, of.kernel_shape, self.dtype)

        plain = geometry.direct_work(self.target, self.dtype), 1
        work, count = plain if geometry.is_dense else self._merging(geometry)

        def direct() -> Tensor:
            if geometry.is_dense:
                pixels = map(_as_pixels, (images, gradient))
                return reshaped(MatMul(transpose_a=True)(*pixels), geometry.kernel_shape)
            padded = geometry.merged(count).padded()
            role = "depthwise_kernel_gradient" if geometry.is_depthwise else "conv_kernel_gradient"
            whole = layouts.reframe(
                gradient, (padded.down.out_length, padded.across.out_length * count)
            )
            result = kernel(
                Direct(role, padded), padded, layouts.pad(images, geometry, padded), whole
            )
            return result if count == 1 else layouts.sum_merged_kernel(result, geometry, count)

        yield _Option(work, direct)
        # The sums may be transformed back for each part of the rows.
        if found := self._tiling(geometry, max(self.images // 4, 1)):
            op = winograd.WinogradKernelGradient(found[1])
            yield _Option(found[0], lambda: kernel(op, geometry, images, gradient))
        pool = gradient.op
        if (
            isinstance(pool, MaxUnpool)
            and geometry.groups == 1
            and not any(span.same for span in pool.window)
        ):
            _, height, width, filters = dimensions(gradient.inputs[0])
            aligned = self._vectors(geometry.channels + 1) > self._vectors(geometry.channels)
            per_vector = _ALIGNED_LOAD_WORK if aligned else _SPLIT_LOAD_WORK
            each = max(self._patch_vectors(geometry), 4) * per_vector + _LISTING_WORK
            padded = geometry.padded()
            inputs = layouts.pad(images, geometry, padded), *gradient.inputs
            sparse = kernel(SparseKernelGradient(padded, pool.window), geometry, *inputs)
            yield _Option(height * width * filters * each * _DOUBT, lambda: sparse)
        if geometry.can_unstride:
            folded = layouts.fold_images(images, geometry)
            inner = _best(self.kernel_gradient(geometry.unstrided(), folded, gradient))
            yield _Option(
                inner.work + self._folding_work(geometry),
                lambda: layouts.unfold_kernel(inner.build(), geometry),
            )

    def _patch_vectors(self, geometry: Geometry) -> int:
        return geometry.patch // geometry.run_length * self._vectors(geometry.run_length)
