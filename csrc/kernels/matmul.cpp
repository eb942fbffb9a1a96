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
    const Index total_depth = resolve(depth, call);
    const Index depth_step = b_steps.data[1], column_step = b_steps.data[2];
    Product<T> product{.rows = block_rows.end - block_rows.begin,
                       .columns = block_columns.end - block_columns.begin,
                       .a_rows = {a_steps.data[1]},
                       .a_step = a_steps.data[2],
                       .c_rows = {c_steps.data[1]}};
    const T* a = operand<T>(call, 0) + matrix * a_steps.data[0] + product.a_rows[block_rows.begin];
    const T* b = operand<T>(call, 1) + matrix * b_steps.data[0] + block_columns.begin * column_step;
    const bool packs = column_step != 1 || (depth_step * Index{sizeof(T)} >= kFarApart &&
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
      product.b = b + done * depth_step;
      product.b_step = depth_step;
      if (packs) pack(product, column_step, reinterpret_cast<T*>(call.scratch));
      multiply(product);
    }
  }

  // Copies the product's panel of b into consecutive memory.
  static void pack(Product<T>& product, Index column_step, T* panel) {
    const Index width = divide_up(product.columns, kLanes<T>) * kLanes<T>;
    if (column_step != 1) {
      transpose(product.b, column_step, panel, width, product.columns, product.depth);
    } else {
      for (Index k = 0; k < product.depth; ++k) {
        copy(panel + k * width, product.b + k * product.b_step, width);
      }
    }
    product.b = panel;
    product.b_step = width;
  }
};

}  // namespace

PYNET_KERNEL(matmul, make_for_floats<Matmul>)

}  // namespace pynet::PYNET_ISA
