// Dense layers and their gradients: c[m, i, j] = Σ_k a[m, i, k] × b[m, k, j], with any strides.
#include "kernels/batch_broadcast.h"
#include "kernels/epilogue.h"
#include "kernels/long_product.h"
#include "kernels/skipping.h"

namespace pynet::PYNET_ISA {
namespace {

// Rows this many bytes apart crowd into a few cache sets and defeat the prefetcher.
constexpr Index kFarApart = 1024;
// Packing a panel costs about as much as multiplying a few rows by it.
constexpr Index kRowsWorthPacking = 24;

// A weight's gradient streams both factors from afar. In blocks this short, it goes over each line
// while that is near, and rows that are just kFarApart need no packing.
constexpr Index kShortDepth = 128;

// Stored rows of a transposed a that lie a multiple of this many bytes apart evict each other.
constexpr Index kAliasing = 2048;
constexpr Index kMostPackedRows = 256;

template <class T>
struct Matmul : ConfiguredKernel {
  explicit Matmul(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes =
        max(kBlockDepth * (kPanelColumns<T> + (a_aliases ? kMostPackedRows : 0)) * sizeof(T),
            kSkippingBytes);
  }

  const Size matrices = size(parameters, "matrices");
  const Size rows = size(parameters, "rows");
  const Size depth = size(parameters, "depth");
  const Index columns = integer(parameters, "columns");
  const Table a_strides = table(parameters, "a_strides");  // matrix, row, depth
  const Table b_strides = table(parameters, "b_strides");  // matrix, depth, column
  const Table c_strides = table(parameters, "c_strides");  // matrix, row
  const BatchBroadcast a_batch{table(parameters, "a_batch")}, b_batch{table(parameters, "b_batch")};
  const Epilogue epilogue{parameters};
  const bool is_packed = integer(parameters, "packed");       // b is the result of PackPanels
  const bool has_upcoming = integer(parameters, "upcoming");  // an operand after the output

  const bool a_aliases = a_strides.data[1] == 1 && a_strides.data[2] * sizeof(T) % kAliasing == 0;

  // One narrow panel, which needs neither packing nor a sparsity check.
  const bool is_small = matrices.factor == 1 && matrices.unit == Unit::one &&
                        columns <= 2 * kLanes<T> && !is_packed && !has_upcoming &&
                        b_strides.data[2] == 1;

  void run_small(const Call& call) const {
    Product<T> product{.rows = resolve(rows, call),
                       .columns = columns,
                       .depth = resolve(depth, call),
                       .a = operand<T>(call, 0),
                       .a_rows = {a_strides.data[1]},
                       .a_stride = a_strides.data[2],
                       .b = operand<T>(call, 1),
                       .b_stride = b_strides.data[1],
                       .c_rows = {c_strides.data[1]},
                       .resume = call.accumulate};
    epilogue.attach(product, call, 0, 0);
    multiply(product);
  }

  void run(const Call& call) const override {
    const bool is_long = std::is_same_v<T, float> && accumulates_long(call, depth);
    if (is_small && !is_long && call.thread.count == 1 && resolve(depth, call) <= kBlockDepth)
      return run_small(call);
    const Index count = resolve(matrices, call), total = resolve(depth, call);
    // With many matrices each thread takes whole ones; with few, all threads split each.
    const bool whole = count >= 4 * call.thread.count;
    const Range own = thread_range(count, whole ? call.thread : kSingleThread);
    for (Index matrix = own.begin; matrix < own.end; ++matrix) {
      const Factor<T> a{{operand<T>(call, 0) + a_batch.index(matrix) * a_strides.data[0],
                         a_strides.data[2], a_strides.data[1]},
                        resolve(rows, call),
                        total};
      const Factor<T> b{{operand<T>(call, 1) + b_batch.index(matrix) * b_strides.data[0],
                         b_strides.data[1], b_strides.data[2]},
                        columns,
                        total,
                        is_packed};
      Product<T> output{.rows = a.width,
                        .columns = columns,
                        .c_rows = {c_strides.data[1]},
                        .resume = call.accumulate};
      epilogue.attach(output, call, matrix * c_strides.data[0], 0);
      if (has_upcoming) output.upcoming = operand<T>(call, 3);
      const ThreadIndex thread = whole ? kSingleThread : call.thread;
      T* const scratch = reinterpret_cast<T*>(call.scratch);
      if (is_long) {
        multiply_long(a, b, output, thread, scratch);
        continue;
      }
      if constexpr (std::is_same_v<T, float>) {
        if (may_skip(a, b) && multiply_skipping_zeros(a, b, output, thread, scratch)) continue;
      }
      for_depths(total, a_strides.data[2] > 1 && !is_packed ? kShortDepth : kBlockDepth,
                 [&](Range depths) { multiply_dense(a, b, output, depths, thread, scratch); });
    }
  }

  PYNET_INLINE void multiply_dense(const Factor<T>& a, const Factor<T>& b, const Product<T>& output,
                                   Range depths, ThreadIndex thread, T* scratch) const {
    const Index length = depths.end - depths.begin;
    Panel<T> left = a.whole.at(depths.begin, 0);
    if (a_aliases && a.width <= kMostPackedRows && columns > 2 * kPanelColumns<T>) {
      left = left.pack(scratch + kBlockDepth * kPanelColumns<T>, length, a.width);
    }
    const auto block = [&](Range own_rows, Range panel) {
      Product<T> product = output.part(own_rows, panel, depths, a.depth);
      attach_factors(product, left.at(0, own_rows.begin), b.at(depths.begin, panel), scratch);
      multiply(product);
    };
    if (thread.count == 1 && !b.is_packed && !pays_to_pack(b.whole, a.width, length))
      return block({0, a.width}, {0, columns});
    Panels<T>(columns).for_own_blocks(a.width, thread, block);
  }

  static void multiply_long(const Factor<T>& a, const Factor<T>& b, const Product<T>& output,
                            ThreadIndex thread, T* scratch) {
    const auto factors = [&](Index block, Range own_rows, Range panel) {
      const Index k = block * kBlockDepth;
      Product<T> product{.rows = own_rows.end - own_rows.begin,
                         .columns = panel.end - panel.begin,
                         .depth = min(kBlockDepth, a.depth - k)};
      attach_factors(product, a.whole.at(k, own_rows.begin), b.at(k, panel), scratch);
      return product;
    };
    multiply_in_blocks(output, divide_up(a.depth, kBlockDepth), thread, factors);
  }

  static PYNET_INLINE bool pays_to_pack(Panel<T> right, Index rows, Index depth) {
    const bool far_apart =
        right.depth_stride * Index{sizeof(T)} >= kFarApart + (depth <= kShortDepth);
    return right.column_stride != 1 || (far_apart && rows >= kRowsWorthPacking);
  }

  static PYNET_INLINE void attach_factors(Product<T>& product, Panel<T> left, Panel<T> right,
                                          T* scratch) {
    if (pays_to_pack(right, product.rows, product.depth))
      right = right.pack(scratch, product.depth, product.columns);
    product.a = left.data;
    product.a_rows = {left.column_stride};
    product.a_stride = left.depth_stride;
    product.b = right.data;
    product.b_stride = right.depth_stride;
  }
};

// Packs every panel of b, once for all the products that follow.
template <class T>
struct PackPanels : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size depth_size = size(parameters, "depth");
  const Index columns = integer(parameters, "columns");
  const Table b_strides = table(parameters, "b_strides");

  void run(const Call& call) const override {
    const Index depth = resolve(depth_size, call);
    const Panel<T> whole{operand<T>(call, 0), b_strides.data[1], b_strides.data[2]};
    Panels<T>(columns).for_own_blocks(1, call.thread, [&](Range, Range panel) {
      whole.at(0, panel.begin)
          .pack(operand<T>(call, 1) + panel.begin * depth, depth, panel.end - panel.begin);
    });
  }
};

}  // namespace

PYNET_KERNEL(matmul, make_for_floats<Matmul>)
PYNET_KERNEL(pack_panels, make_for_floats<PackPanels>)

}  // namespace pynet::PYNET_ISA
