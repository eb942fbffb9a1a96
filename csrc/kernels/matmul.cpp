// Dense layers and their gradients: c[m, i, j] = Σ_k a[m, i, k] × b[m, k, j], with any steps.
#include "kernels/epilogue.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {
namespace {

// A packed panel of this depth takes 128 KB at most, a small part of any level-2 cache.
constexpr Index kBlockDepth = 512;
// Rows this many bytes apart crowd into a few cache sets and defeat the prefetcher.
constexpr Index kFarApart = 1024;
// Packing a panel costs about as much as multiplying a few rows by it.
constexpr Index kRowsWorthPacking = 24;

// Some columns of b.
template <class T>
struct Panel {
  const T* data;
  Index depth_step;
  Index column_step;

  static Panel packed(const T* data, Index width) {
    return {data, divide_up(width, kLanes<T>) * kLanes<T>, 1};
  }
  Panel at(Index k, Index column) const {
    return {data + k * depth_step + column * column_step, depth_step, column_step};
  }

  // Copies it into consecutive, aligned memory.
  Panel pack(T* to, Index depth, Index width) const {
    const Panel result = packed(to, width);
    if (column_step != 1) {
      transpose(data, column_step, to, result.depth_step, width, depth);
    } else {
      for (Index k = 0; k < depth; ++k)
        copy(to + k * result.depth_step, data + k * depth_step, result.depth_step);
    }
    return result;
  }
};

template <class T>
struct Matmul : ConfiguredKernel {
  explicit Matmul(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes = kBlockDepth * kPanelColumns<T> * sizeof(T);
  }

  const Size matrices = size(parameters, "matrices");
  const Size rows = size(parameters, "rows");
  const Size depth = size(parameters, "depth");
  const Index columns = integer(parameters, "columns");
  const Table a_steps = table(parameters, "a_steps");  // matrix, row, depth
  const Table b_steps = table(parameters, "b_steps");  // matrix, depth, column
  const Table c_steps = table(parameters, "c_steps");  // matrix, row
  const Epilogue epilogue{parameters};
  const bool is_packed = integer(parameters, "packed");       // b is the result of PackPanels
  const bool has_upcoming = integer(parameters, "upcoming");  // an operand after the output

  void run(const Call& call) const override {
    const Index count = resolve(matrices, call);
    // Many matrices are shared out whole; a few are each split among all threads.
    const bool whole = count >= 4 * call.share.count;
    const Range own = share_of(count, whole ? call.share : kAlone);
    for (Index matrix = own.begin; matrix < own.end; ++matrix) {
      for_share_of_panels<T>(resolve(rows, call), columns, whole ? kAlone : call.share,
                             [&](Range block_rows, Range block_columns) {
                               run_block(call, matrix, block_rows, block_columns);
                             });
    }
  }

  void run_block(const Call& call, Index matrix, Range block_rows, Range block_columns) const {
    const Index total_depth = resolve(depth, call), width = block_columns.end - block_columns.begin;
    Product<T> product{.rows = block_rows.end - block_rows.begin,
                       .columns = width,
                       .a_rows = {a_steps.data[1]},
                       .a_step = a_steps.data[2],
                       .c_rows = {c_steps.data[1]}};
    const T* a = operand<T>(call, 0) + matrix * a_steps.data[0] + product.a_rows[block_rows.begin];
    Panel<T> b{operand<T>(call, 1) + matrix * b_steps.data[0], b_steps.data[1], b_steps.data[2]};
    b = is_packed ? Panel<T>::packed(b.data + block_columns.begin * total_depth, width)
                  : b.at(0, block_columns.begin);
    const bool packs = b.column_step != 1 || (b.depth_step * Index{sizeof(T)} >= kFarApart &&
                                              product.rows >= kRowsWorthPacking);
    const Index blocks = total_depth <= kBlockDepth ? 1 : divide_up(total_depth, kBlockDepth);
    const Index block_depth = blocks == 1 ? total_depth : divide_up(total_depth, blocks);
    for (Index block = 0; block < blocks; ++block) {
      const Index done = block * block_depth;
      epilogue.attach(product, call, matrix * c_steps.data[0] + product.c_rows[block_rows.begin],
                      block_columns.begin);
      if (block + 1 < blocks) product.relu = false, product.gate = nullptr;
      if (has_upcoming) product.upcoming = operand<T>(call, 3) + (product.c - operand<T>(call, 2));
      product.resume = block > 0 || call.accumulate;
      product.depth = min(block_depth, total_depth - done);
      product.a = a + done * product.a_step;
      Panel<T> part = b.at(done, 0);
      if (packs) part = part.pack(reinterpret_cast<T*>(call.scratch), product.depth, width);
      product.b = part.data;
      product.b_step = part.depth_step;
      multiply(product);
    }
  }
};

// Packs every panel of weights that no step changes, once for all the products that follow.
template <class T>
struct PackPanels : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Index depth = integer(parameters, "depth");
  const Index columns = integer(parameters, "columns");
  const Table b_steps = table(parameters, "b_steps");

  void run(const Call& call) const override {
    const Panel<T> whole{operand<T>(call, 0), b_steps.data[1], b_steps.data[2]};
    for_share_of_panels<T>(1, columns, call.share, [&](Range, Range panel) {
      whole.at(0, panel.begin)
          .pack(operand<T>(call, 1) + panel.begin * depth, depth, panel.end - panel.begin);
    });
  }
};

}  // namespace

PYNET_KERNEL(matmul, make_for_floats<Matmul>)
PYNET_KERNEL(pack_panels, make_for_floats<PackPanels>)

}  // namespace pynet::PYNET_ISA
