// Kernels that move elements without changing them.
#include "kernels/strided.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {
namespace {

// Writes each input into a view of the output: concatenation, and padding with zeros.
template <class T>
struct Place : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size lines = size(parameters, "lines");              // of the axes that all arrays share
  const Index line_size = integer(parameters, "line_size");  // of the output
  const bool has_gaps = integer(parameters, "gaps");
  const Table input_sizes = table(parameters, "input_sizes");  // of a line of each input
  const Table views = table(parameters, "views");

  void run(const Call& call) const override {
    const auto [begin, end] = share_of(resolve(lines, call), call.share);
    T* output = operand<T>(call, input_sizes.size);
    // Zeroing a little at a time leaves the gaps in cache for the copy.
    const Index batch = has_gaps ? max(1, 4096 / max(line_size, 1)) : end - begin;
    for (Index line = begin; line < end; line += batch) {
      const Index count = min(batch, end - line);
      if (has_gaps) fill(output + line * line_size, T{0}, count * line_size);
      const Index* cursor = views.data;
      for (Index input = 0; input < input_sizes.size; ++input) {
        const View view(cursor);
        const Index size = input_sizes.data[input], step = view.inner_step();
        const T* from = operand<T>(call, input) + line * size;
        T* to = output + view.offset;
        view.for_runs(line * size, count * size, [&](Index done, Index at, Index length) {
          if (step == 1) return copy(to + at, from + done, length);
          for (Index i = 0; i < length; ++i) to[at + i * step] = from[done + i];
        });
      }
    }
  }
};

// y[matrix, j, i] = x[matrix, i, j]
template <class T>
struct Transpose : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size matrices = size(parameters, "matrices");
  const Index rows = integer(parameters, "rows");
  const Index columns = integer(parameters, "columns");

  void run(const Call& call) const override {
    const Index bands = divide_up(rows, kLanes<T>);
    for_share_of_grid(resolve(matrices, call), bands, call.share, [&](Index matrix, Range own) {
      const Index start = matrix * rows * columns, row = own.begin * kLanes<T>;
      transpose(operand<T>(call, 0) + start + row * columns, columns,
                operand<T>(call, 1) + start + row, rows, min(own.end * kLanes<T>, rows) - row,
                columns);
    });
  }
};

}  // namespace

PYNET_KERNEL(place, make_for_all_types<Place>)
PYNET_KERNEL(transpose, make_for_all_types<Transpose>)

}  // namespace pynet::PYNET_ISA
