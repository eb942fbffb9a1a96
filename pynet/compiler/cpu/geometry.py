"""The sizes of one convolution, in the terms that choosing an algorithm and lowering it share."""

from __future__ import annotations

from typing import NamedTuple

from pynet.compiler.planning.tasks import Target, dimensions
from pynet.ir.tensor import Tensor
from pynet.ops.window import Window


class Axis(NamedTuple):
    """One spatial axis. The outputs may stop short of the last window that fits."""

    taps: int
    stride: int
    dilation: int
    length: int
    out_length: int
    padding: int
    """The zeros before the input. There are as many after it as the outputs need."""

    @property
    def span(self) -> int:
        """The cells that the outputs read, padding included."""
        return (self.out_length - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def reversed(self) -> Axis:
        """Return the axis of the convolution that gives the input's gradient, at stride 1."""
        reached = min(self.length, self.span - self.padding)
        return self._replace(
            length=self.out_length, out_length=reached, padding=self.taps - 1 - self.padding
        )


class Geometry(NamedTuple):
    """A convolution from images of `channels` to images of `filters`."""

    down: Axis
    across: Axis
    channels: int
    filters: int
    groups: int

    @classmethod
    def of(cls, images: Tensor, outputs: Tensor, window: Window, groups: int) -> Geometry:
        """Return the geometry of a convolution between tensors of these shapes."""
        (_, *lengths, channels), (_, *counts, filters) = dimensions(images), dimensions(outputs)
        down, across = (
            Axis(span.size, span.stride, span.dilation, length, count, span.padding(length)[0])
            for span, length, count in zip(window, lengths, counts, strict=True)
        )
        return cls(down, across, channels, filters, groups)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """Both spatial axes."""
        return self.down, self.across

    @property
    def lengths(self) -> tuple[int, int]:
        """The height and width of the input."""
        return self.down.length, self.across.length

    @property
    def out_lengths(self) -> tuple[int, int]:
        """The height and width of the output."""
        return self.down.out_length, self.across.out_length

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        """The shape of the kernel."""
        return self.down.taps, self.across.taps, self.channels // self.groups, self.filters

    @property
    def is_dense(self) -> bool:
        """Whether it is a dense layer on each pixel."""
        keeps_pixels = self.lengths == self.out_lengths and all(a.stride == 1 for a in self.axes)
        return keeps_pixels and self.groups == 1 and self.patch == self.channels

    @property
    def pixels(self) -> int:
        """The outputs of one filter for one image."""
        return self.down.out_length * self.across.out_length

    @property
    def patch(self) -> int:
        """The inputs of one output."""
        return self.down.taps * self.across.taps * self.channels // self.groups

    @property
    def run_length(self) -> int:
        """How many elements of a patch lie next to each other."""
        whole_rows = self.groups == 1 and self.across.dilation == 1
        return self.across.taps * self.channels if whole_rows else self.channels // self.groups

    @property
    def is_depthwise(self) -> bool:
        """Whether each filter reads one channel of its own, which needs kernels of another kind."""
        return 1 < self.groups == self.channels == self.filters

    def direct_work(self, target: Target, dtype: str) -> float:
        """Return the vector multiply-adds for one image, with the vectors along the filters."""
        groups = 1 if self.is_depthwise else self.groups
        return self.pixels * self.patch * groups * target.vectors(self.filters // groups, dtype)

    # Equivalent convolutions. `layouts` has the rearrangements that lead to them.

    def padded(self) -> Geometry:
        """Return the convolution over images that already hold their padding."""
        down, across = (
            axis._replace(length=max(axis.span, axis.padding + axis.length), padding=0)
            for axis in self.axes
        )
        return self._replace(down=down, across=across)

    def merged(self, count: int) -> Geometry:
        """Return the convolution that takes that many adjacent outputs as the filters of one."""
        axis = self.across
        wider = axis._replace(
            taps=axis.taps + (count - 1) * axis.stride,
            stride=axis.stride * count,
            out_length=-(-axis.out_length // count),
        )
        return self._replace(across=wider, filters=self.filters * count)

    @property
    def can_reverse(self) -> bool:
        """Whether the input's gradient is itself a plain convolution."""
        return self.groups == 1 and all(axis.stride == axis.dilation == 1 for axis in self.axes)

    def reversed(self) -> Geometry:
        """Return the convolution that gives the input's gradient."""
        return Geometry(
            self.down.reversed(), self.across.reversed(), self.filters, self.channels, 1
        )

    @property
    def can_unstride(self) -> bool:
        """Whether it has strides, and windows that overlap despite them."""
        strided = [axis for axis in self.axes if axis.stride > 1]
        undilated = self.groups == self.down.dilation == self.across.dilation == 1
        return bool(strided) and undilated and all(axis.taps > axis.stride for axis in strided)

    def unstrided(self) -> Geometry:
        """Return the convolution with stride 1 that takes the pixels of a stride as channels."""
        taps = [-(-axis.taps // axis.stride) for axis in self.axes]
        down, across = (
            Axis(count, 1, 1, axis.out_length + count - 1, axis.out_length, 0)
            for axis, count in zip(self.axes, taps, strict=True)
        )
        return Geometry(
            down, across, self.channels * self.down.stride * self.across.stride, self.filters, 1
        )
