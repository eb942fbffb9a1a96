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

// Lines of a transposed a that lie a multiple of this many bytes apart evict each other.
constexpr Index kAliasing = 2048;
constexpr Index kMostPackedRows = 256;

// Some columns of b, or rows of a.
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
    scratch_bytes =
        kBlockDepth * (kPanelColumns<T> + (a_aliases ? kMostPackedRows : 0)) * sizeof(T);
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

  const bool a_aliases = a_steps.data[1] == 1 && a_steps.data[2] * sizeof(T) % kAliasing == 0;

  void run(const Call& call) const override {
    const Index count = resolve(matrices, call), total = resolve(depth, call);
    // Many matrices are shared out whole; a few are each split among all threads.
    const bool whole = count >= 4 * call.share.count;
    const Range own = share_of(count, whole ? call.share : kAlone);
    const Index block =
        total <= kBlockDepth ? total : divide_up(total, divide_up(total, kBlockDepth));
    for (Index matrix = own.begin; matrix < own.end; ++matrix) {
      Index done = 0;
      do {
        run_depths(call, whole ? kAlone : call.share, matrix, {done, min(done + block, total)},
                   total);
      } while ((done += block) < total);
    }
  }

  void run_depths(const Call& call, Share share, Index matrix, Range depths,
                  Index total_depth) const {
    const Index row_count = resolve(rows, call);
    Product<T> product{.depth = depths.end - depths.begin,
                       .a_rows = {a_steps.data[1]},
                       .c_rows = {c_steps.data[1]}};
    T* const scratch = reinterpret_cast<T*>(call.scratch);
    Panel<T> a =
        Panel<T>{operand<T>(call, 0) + matrix * a_steps.data[0], a_steps.data[2], a_steps.data[1]}
            .at(depths.begin, 0);
    if (a_aliases && row_count <= kMostPackedRows && columns > 2 * kPanelColumns<T>) {
      a = a.pack(scratch + kBlockDepth * kPanelColumns<T>, product.depth, row_count);
    }
    product.a_step = a.depth_step;
    product.resume = depths.begin > 0 || call.accumulate;
    const Panel<T> b{operand<T>(call, 1) + matrix * b_steps.data[0], b_steps.data[1],
                     b_steps.data[2]};
    for_share_of_panels<T>(row_count, columns, share, [&](Range lines, Range panel) {
      product.rows = lines.end - lines.begin;
      product.columns = panel.end - panel.begin;
      product.a = a.at(0, lines.begin).data;
      epilogue.attach(product, call, matrix * c_steps.data[0] + product.c_rows[lines.begin],
                      panel.begin);
      if (depths.end < total_depth) product.relu = false, product.gate = nullptr;
      if (has_upcoming) product.upcoming = operand<T>(call, 3) + (product.c - operand<T>(call, 2));

      Panel<T> part = is_packed
                          ? Panel<T>::packed(b.data + panel.begin * total_depth, product.columns)
                          : b.at(0, panel.begin);
      part = part.at(depths.begin, 0);
      const bool far_apart = part.depth_step * Index{sizeof(T)} >= kFarApart;
      if (part.column_step != 1 || (far_apart && product.rows >= kRowsWorthPacking)) {
        part = part.pack(scratch, product.depth, product.columns);
      }
      product.b = part.data;
      product.b_step = part.depth_step;
      multiply(product);
    });
  }
};

// Packs every panel of b, once for all the products that follow.
template <class T>
struct PackPanels : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size depth_size = size(parameters, "depth");
  const Index columns = integer(parameters, "columns");
  const Table b_steps = table(parameters, "b_steps");

  void run(const Call& call) const override {
    const Index depth = resolve(depth_size, call);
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
