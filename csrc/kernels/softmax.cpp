// Softmax along the last axis, and its cross-entropy against class numbers.
#include "kernels/fold.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {
namespace {

// Blocks of matrix rows are exponentiated as one flat array, so few classes still fill vectors.
constexpr Index kBlockRows = 64;
constexpr Index kBlockElements = 2048;

template <class T>
struct SoftmaxFamily : ConfiguredKernel {
  explicit SoftmaxFamily(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes = block_rows * classes * sizeof(T) + kSlack;
  }
  const Size matrix_rows = size(parameters, "matrix_rows");
  const Index classes = integer(parameters, "classes");
  const Index block_rows = max(1, min(kBlockRows, kBlockElements / max(classes, 1)));

  struct Block {
    Index first, count;
    T* exponentials;  // exp(logit - peak)
    alignas(kSlack) T peaks[kBlockRows];
    alignas(kSlack) T sums[kBlockRows];  // of each row's exponentials

    // to[row] = function(sums[row])
    template <class Function>
    PYNET_INLINE void map_sums(T* to, Function function) const {
      for (Index i = 0; i < count; i += kLanes<T>) store(to + i, function(load(sums + i)));
    }
  };

  template <class Finish>
  PYNET_INLINE void for_blocks(const Call& call, Finish finish) const {
    const Range own = thread_range(resolve(matrix_rows, call), call.thread);
    const Index width = classes;
    Block block;
    T* const scratch = block.exponentials = reinterpret_cast<T*>(call.scratch);
    for (block.first = own.begin; block.first < own.end; block.first += block_rows) {
      const Index count = block.count = min(block_rows, own.end - block.first);
      const T* logits = operand<T>(call, 0) + block.first * width;
      for (Index row = 0; row < count; ++row) {
        const T peak = block.peaks[row] = fold_contiguous<Maximum>(logits + row * width, width);
        for (Index i = row * width; i < (row + 1) * width; i += kLanes<T>) {
          store(scratch + i, load(logits + i) - peak);
        }
      }
      for (Index i = 0; i < count * width; i += kLanes<T>)
        store(scratch + i, exp(load(scratch + i)));
      for (Index row = 0; row < count; ++row) {
        block.sums[row] = fold_contiguous<Add>(scratch + row * width, width);
      }
      for (Index row = count; row % kLanes<T> != 0; ++row) block.sums[row] = 1;
      finish(block);
    }
  }
};

// logits → softmax, or its logarithm
template <class T>
struct Softmax : SoftmaxFamily<T> {
  using SoftmaxFamily<T>::SoftmaxFamily;
  const bool logarithm = integer(this->parameters, "log");

  void run(const Call& call) const override {
    const Index classes = this->classes;
    this->for_blocks(call, [&](auto& block) {
      block.map_sums(block.sums, [&](Vector<T> sum) { return logarithm ? log(sum) : 1 / sum; });
      for (Index row = 0; row < block.count; ++row) {
        const Index start = (block.first + row) * classes;
        for (Index i = 0; i < classes; i += kLanes<T>) {
          const Vector<T> value =
              logarithm ? load(operand<T>(call, 0) + start + i) - block.peaks[row] - block.sums[row]
                        : load(block.exponentials + row * classes + i) * block.sums[row];
          store(operand<T>(call, 1) + start + i, value, classes - i);
        }
      }
    });
  }
};

// logits, labels → -log softmax[label], [its gradient, softmax - one_hot(label)]
template <class T>
struct SoftmaxCrossEntropy : SoftmaxFamily<T> {
  using SoftmaxFamily<T>::SoftmaxFamily;
  const bool keeps_gradient = integer(this->parameters, "gradient");
  const Index tag = integer(this->parameters, "tag");

  void run(const Call& call) const override {
    this->classes <= kLanes<T> ? run_across_rows(call) : run_along_rows(call);
  }

  // With few classes, each lane takes a matrix row. Then no sum or maximum has to cross lanes.
  void run_across_rows(const Call& call) const {
    constexpr int lanes = kLanes<T>;
    const Index classes = this->classes;
    const Range own = thread_range(resolve(this->matrix_rows, call), call.thread);
    for (Index first = own.begin; first < own.end; first += lanes) {
      const Index count = min(lanes, own.end - first);
      const T* const labels = operand<T>(call, 1) + first;
      Vector<T> columns[lanes]{};
      T* const square = reinterpret_cast<T*>(columns);
      transpose(operand<T>(call, 0) + first * classes, classes, square, lanes, count, classes);
      const Vector<T> label = load(labels);
      Vector<T> peak = columns[0], sum{}, chosen{}, found{};
      for (Index i = 1; i < classes; ++i) peak = maximum(peak, columns[i]);
      for (Index i = 0; i < classes; ++i) {
        const auto matches = label == static_cast<T>(i);
        chosen = matches ? columns[i] : chosen;
        found = matches ? splat(T{1}) : found;
        sum += columns[i] = exp(columns[i] - peak);
      }
      if (fold_lanes(lane_numbers<T>() < static_cast<T>(count) ? found : Vector<T>{}, Add{})[0] !=
          count) {
        Index row = 0;
        while (is_index(labels[row], classes)) ++row;
        return report_fault(call, tag, (first + row) / this->matrix_rows.factor, labels[row]);
      }
      store(operand<T>(call, 2) + first, peak - chosen + log(sum), count);
      if (!keeps_gradient) continue;
      const Vector<T> scale = 1 / sum;
      for (Index i = 0; i < classes; ++i) {
        const Vector<T> p = columns[i] * scale;
        columns[i] = label == static_cast<T>(i) ? p - 1 : p;
      }
      transpose(square, lanes, operand<T>(call, 3) + first * classes, classes, classes, count);
    }
  }

  void run_along_rows(const Call& call) const {
    const Index classes = this->classes;
    const T *logits = operand<T>(call, 0), *labels = operand<T>(call, 1);
    T *losses = operand<T>(call, 2), *gradients = keeps_gradient ? operand<T>(call, 3) : nullptr;
    this->for_blocks(call, [&](auto& block) {
      alignas(kSlack) T logarithms[kBlockRows];
      block.map_sums(logarithms, [](Vector<T> sum) { return log(sum); });
      block.map_sums(block.sums, [](Vector<T> sum) { return 1 / sum; });
      for (Index row = 0, at = block.first; row < block.count; ++row, ++at) {
        const T label = labels[at];
        if (!is_index(label, classes)) {
          report_fault(call, tag, at / this->matrix_rows.factor, label);
          continue;
        }
        const T logit = logits[at * classes + static_cast<Index>(label)];
        losses[at] = block.peaks[row] - logit + logarithms[row];
        if (!gradients) continue;
        for (Index i = 0; i < classes; i += kLanes<T>) {
          const Vector<T> p = load(block.exponentials + row * classes + i) * block.sums[row];
          store(gradients + at * classes + i, lane_numbers<T>() == label - i ? p - 1 : p,
                classes - i);
        }
      }
    });
  }
};

}  // namespace

PYNET_KERNEL(softmax, make_for_floats<Softmax>)
PYNET_KERNEL(softmax_cross_entropy, make_for_floats<SoftmaxCrossEntropy>)

}  // namespace pynet::PYNET_ISA
