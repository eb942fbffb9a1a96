// Kernels that move elements without changing them.
#include "kernels/strided.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {
namespace {

// Writes each input into a view of the output: concatenation, and padding with zeros.
template <class T>
struct Place : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size matrix_rows = size(parameters, "matrix_rows");  // over the arrays' common leading axes
  const Index matrix_row_size = integer(parameters, "matrix_row_size");  // of the output
  const bool has_gaps = integer(parameters, "gaps");
  const Table input_sizes = table(parameters, "input_sizes");  // of a matrix row of each input
  const Table views = table(parameters, "views");

  void run(const Call& call) const override {
    const auto [begin, end] = thread_range(resolve(matrix_rows, call), call.thread);
    T* output = operand<T>(call, input_sizes.size);
    // Zeroing a little at a time leaves the gaps in cache for the copy.
    const Index batch = has_gaps ? max(1, 4096 / max(matrix_row_size, 1)) : end - begin;
    for (Index row = begin; row < end; row += batch) {
      const Index count = min(batch, end - row);
      if (has_gaps) fill(output + row * matrix_row_size, T{0}, count * matrix_row_size);
      const Index* cursor = views.data;
      for (Index input = 0; input < input_sizes.size; ++input) {
        const View view(cursor);
        const Index size = input_sizes.data[input], stride = view.inner_stride();
        const T* from = operand<T>(call, input) + row * size;
        T* to = output + view.offset;
        view.for_runs(row * size, count * size, [&](Index done, Index at, Index length) {
          if (stride == 1) return copy(to + at, from + done, length);
          for (Index i = 0; i < length; ++i) to[at + i * stride] = from[done + i];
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
    for_thread_range_2d(resolve(matrices, call), bands, call.thread, [&](Index matrix, Range own) {
      const Index start = matrix * rows * columns, row = own.begin * kLanes<T>;
      transpose(operand<T>(call, 0) + start + row * columns, columns,
                operand<T>(call, 1) + start + row, rows, min(own.end * kLanes<T>, rows) - row,
                columns);
    });
  }
};

// y[step, row, :] = x[row, step, :] or, if `back`, the reverse. With one step it is a copy.
template <class T>
struct SwapSteps : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size rows_size = size(parameters, "rows");
  const Index steps = integer(parameters, "steps"), width = integer(parameters, "width");
  const bool back = integer(parameters, "back");

  void run(const Call& call) const override {
    const Index rows = resolve(rows_size, call);
    const T* x = operand<T>(call, 0);
    T* y = operand<T>(call, 1);
    if (rows == 1 || steps == 1) {
      const auto [begin, end] = thread_range(rows * steps * width, call.thread);
      return copy(y + begin, x + begin, end - begin);
    }
    const auto [begin, end] = thread_range(steps, call.thread);
    for (Index step = begin; step < end; ++step) {
      for (Index row = 0; row < rows; ++row) {
        const Index plain = (row * steps + step) * width, ordered = (step * rows + row) * width;
        copy(y + (back ? plain : ordered), x + (back ? ordered : plain), width);
      }
    }
  }
};

}  // namespace

PYNET_KERNEL(swap_steps, make_for_all_types<SwapSteps>)
PYNET_KERNEL(place, make_for_all_types<Place>)
PYNET_KERNEL(transpose, make_for_all_types<Transpose>)

}  // namespace pynet::PYNET_ISA
