// Kernels at the edge of a program, and those that only move or generate elements.
#include "cuda/site.h"
#include "runtime/hash.h"

namespace pynet::cuda {
namespace {

// Copies the batch out of a feed.
template <class T>
void gather(const Site& site) {
  Control* const control = site.control;
  T* const result = site.operand<T>(0);
  const Index number = site.integer("feed"), width = site.factor("elements");
  const Index tag = site.integer("tag");
  const bool per_row = site.integer("per_row"), must_be_finite = site.integer("finite");
  site.for_each(site.count("elements"), [=] PYNET_DEVICE(Index i) {
    const DeviceFeed& feed = control->feeds[number];
    const Index at = per_row ? control->source(i / width) * width + i % width : i;
    const T value = result[i] = feed.item_bytes == 1
                                    ? static_cast<T>(static_cast<std::uint8_t>(feed.data[at]))
                                    : reinterpret_cast<const T*>(feed.data)[at];
    if (must_be_finite && value - value != 0) control->report(tag, i / width, value);
  });
}

template <class T>
void check_finite(const Site& site) {
  Control* const control = site.control;
  const T* const x = site.operand<T>(0);
  const Index width = site.factor("elements"), tag = site.integer("tag");
  site.for_each(site.count("elements"), [=] PYNET_DEVICE(Index i) {
    if (x[i] - x[i] != 0) control->report(tag, i / width, x[i]);
  });
}

// Rows go to their position in the run.
template <class T>
void output(const Site& site) {
  const Control* const control = site.control;
  const T* const x = site.operand<T>(0);
  const Index number = site.integer("output");
  const Index row_stride = site.integer("per_row") ? site.factor("elements") : 0;
  site.for_each(site.count("elements"), [=] PYNET_DEVICE(Index i) {
    reinterpret_cast<T*>(control->outputs[number])[control->start * row_stride + i] = x[i];
  });
}

template <class T>
void accumulate(const Site& site) {
  const Control* const control = site.control;
  const T* const x = site.operand<T>(0);
  const Index number = site.integer("output"), offset = site.integer("offset");
  site.for_each(site.integer("elements"), [=] PYNET_DEVICE(Index i) {
    reinterpret_cast<double*>(control->outputs[number])[offset + i] += x[i];
  });
}

template <class T>
void count_rows(const Site& site) {
  T* const result = site.operand<T>(0);
  const Index rows = site.units[static_cast<int>(Unit::rows)];
  site.for_each(1, [=] PYNET_DEVICE(Index) { *result = static_cast<T>(rows); });
}

// Writes each input into a view of the output.
template <class T>
void place(const Site& site) {
  const Table sizes = site.table("input_sizes");
  const Index matrix_rows = site.count("matrix_rows");
  T* const result = site.operand<T>(sizes.size);
  if (site.integer("gaps")) {
    site.for_each(matrix_rows * site.integer("matrix_row_size"),
                  [=] PYNET_DEVICE(Index i) { result[i] = 0; });
  }
  const Index* cursor = site.table("views").data;
  for (Index input = 0; input < sizes.size; ++input) {
    const View view = View::next(cursor);
    const T* const x = site.operand<T>(input);
    site.for_each(matrix_rows * sizes.data[input],
                  [=] PYNET_DEVICE(Index i) { result[view[i]] = x[i]; });
  }
}

// y[matrix, j, i] = x[matrix, i, j]
template <class T>
void transpose(const Site& site) {
  const T* const x = site.operand<T>(0);
  T* const y = site.operand<T>(1);
  const Index rows = site.integer("rows"), columns = site.integer("columns");
  const View source{0, 3, {1, columns, rows}, {rows * columns, 1, columns}};
  site.for_each(site.count("matrices") * rows * columns,
                [=] PYNET_DEVICE(Index i) { y[i] = x[source[i]]; });
}

// y[step, row, :] = x[row, step, :] or, if `back`, the reverse.
template <class T>
void swap_steps(const Site& site) {
  const T* const x = site.operand<T>(0);
  T* const y = site.operand<T>(1);
  const Index rows = site.count("rows"), steps = site.integer("steps");
  const Index width = site.integer("width"), inner = site.integer("back") ? steps : rows;
  const Index outer = site.integer("back") ? rows : steps;
  const View source{0, 3, {outer, inner, width}, {width, outer * width, 1}};
  site.for_each(rows * steps * width, [=] PYNET_DEVICE(Index i) { y[i] = x[source[i]]; });
}

// The uniform numbers that the CPU draws, and its normal ones up to rounding.
template <class T>
void random(const Site& site) {
  const Index* const state = site.operand<Index>(0);
  T* const result = site.operand<T>(1);
  const Index stream = site.integer("stream");
  const bool is_normal = site.integer("normal"), is_shifted = site.integer("shifted");
  site.for_each(site.count("elements"), [=] PYNET_DEVICE(Index i) {
    const std::uint64_t key = key_of_draw(state, stream);
    const auto position = static_cast<std::uint32_t>(i + (is_shifted ? state[2] : 0));
    const float first = random_bits(key, position) * 0x1p-24f;
    const float second = random_bits(split_mix(key, 0), position) * 0x1p-24f;
    result[i] =
        is_normal ? ::sqrtf(-2 * ::logf(1 - first)) * ::sinf((second - 0.5f) * 3.14159265f) : first;
  });
}

}  // namespace

PYNET_FOR_ALL_TYPES(gather)
PYNET_FOR_ALL_TYPES(swap_steps)
PYNET_FOR_FLOATS(check_finite)
PYNET_FOR_ALL_TYPES(output)
PYNET_FOR_ALL_TYPES(accumulate)
PYNET_FOR_ALL_TYPES(count_rows)
PYNET_FOR_ALL_TYPES(place)
PYNET_FOR_ALL_TYPES(transpose)
PYNET_FOR_FLOATS(random)

}  // namespace pynet::cuda
