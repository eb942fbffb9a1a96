// Softmax along the last axis, and its cross-entropy against class numbers.
#include "kernels/fold.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {
namespace {

// Lines are taken in blocks and exponentiated as one flat array, so few classes still fill vectors.
constexpr Index kBlockLines = 64;
constexpr Index kBlockElements = 2048;

template <class T>
struct SoftmaxFamily : ConfiguredKernel {
  explicit SoftmaxFamily(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes = block_lines * classes * sizeof(T) + kSlack;
  }
  const Size lines = size(parameters, "lines");
  const Index classes = integer(parameters, "classes");
  const Index block_lines = max(1, min(kBlockLines, kBlockElements / max(classes, 1)));

  struct Block {
    Index first, count;
    T* exponentials;  // exp(logit - peak)
    alignas(kSlack) T peaks[kBlockLines];
    alignas(kSlack) T sums[kBlockLines];  // of each line's exponentials

    // to[line] = function(sums[line])
    template <class Function>
    PYNET_INLINE void map_sums(T* to, Function function) const {
      for (Index i = 0; i < count; i += kLanes<T>) store(to + i, function(load(sums + i)));
    }
  };

  template <class Finish>
  PYNET_INLINE void for_blocks(const Call& call, Finish finish) const {
    const Range own = share_of(resolve(lines, call), call.share);
    const Index width = classes;
    Block block;
    T* const scratch = block.exponentials = reinterpret_cast<T*>(call.scratch);
    for (block.first = own.begin; block.first < own.end; block.first += block_lines) {
      const Index count = block.count = min(block_lines, own.end - block.first);
      const T* logits = operand<T>(call, 0) + block.first * width;
      for (Index line = 0; line < count; ++line) {
        const T peak = block.peaks[line] = fold_line<Maximum>(logits + line * width, width);
        for (Index i = line * width; i < (line + 1) * width; i += kLanes<T>) {
          store(scratch + i, load(logits + i) - peak);
        }
      }
      for (Index i = 0; i < count * width; i += kLanes<T>)
        store(scratch + i, exp(load(scratch + i)));
      for (Index line = 0; line < count; ++line) {
        block.sums[line] = fold_line<Add>(scratch + line * width, width);
      }
      for (Index line = count; line % kLanes<T> != 0; ++line) block.sums[line] = 1;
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
      for (Index line = 0; line < block.count; ++line) {
        const Index start = (block.first + line) * classes;
        for (Index i = 0; i < classes; i += kLanes<T>) {
          const Vector<T> value =
              logarithm
                  ? load(operand<T>(call, 0) + start + i) - block.peaks[line] - block.sums[line]
                  : load(block.exponentials + line * classes + i) * block.sums[line];
          store(operand<T>(call, 1) + start + i, value, classes - i);
        }
      }
    });
  }
};

// logits, labels → -log softmax[label], [softmax - one_hot(label)]
template <class T>
struct SoftmaxCrossEntropy : SoftmaxFamily<T> {
  using SoftmaxFamily<T>::SoftmaxFamily;
  const bool keeps_residual = integer(this->parameters, "residual");
  const Index tag = integer(this->parameters, "tag");

  void run(const Call& call) const override {
    this->classes <= kLanes<T> ? run_across_lines(call) : run_along_lines(call);
  }

  // With few classes, each lane takes a line. Then no sum or maximum has to cross lanes.
  void run_across_lines(const Call& call) const {
    constexpr int lanes = kLanes<T>;
    const Index classes = this->classes;
    const Range own = share_of(resolve(this->lines, call), call.share);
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
        Index line = 0;
        while (is_index(labels[line], classes)) ++line;
        return report_fault(call, tag, (first + line) / this->lines.factor, labels[line]);
      }
      store(operand<T>(call, 2) + first, peak - chosen + log(sum), count);
      if (!keeps_residual) continue;
      const Vector<T> scale = 1 / sum;
      for (Index i = 0; i < classes; ++i) {
        const Vector<T> p = columns[i] * scale;
        columns[i] = label == static_cast<T>(i) ? p - 1 : p;
      }
      transpose(square, lanes, operand<T>(call, 3) + first * classes, classes, classes, count);
    }
  }

  void run_along_lines(const Call& call) const {
    const Index classes = this->classes;
    const T *logits = operand<T>(call, 0), *labels = operand<T>(call, 1);
    T *losses = operand<T>(call, 2), *residuals = keeps_residual ? operand<T>(call, 3) : nullptr;
    this->for_blocks(call, [&](auto& block) {
      alignas(kSlack) T logarithms[kBlockLines];
      block.map_sums(logarithms, [](Vector<T> sum) { return log(sum); });
      block.map_sums(block.sums, [](Vector<T> sum) { return 1 / sum; });
      for (Index line = 0, at = block.first; line < block.count; ++line, ++at) {
        const T label = labels[at];
        if (!is_index(label, classes)) {
          report_fault(call, tag, at / this->lines.factor, label);
          continue;
        }
        const T logit = logits[at * classes + static_cast<Index>(label)];
        losses[at] = block.peaks[line] - logit + logarithms[line];
        if (!residuals) continue;
        for (Index i = 0; i < classes; i += kLanes<T>) {
          const Vector<T> p = load(block.exponentials + line * classes + i) * block.sums[line];
          store(residuals + at * classes + i, lane_numbers<T>() == label - i ? p - 1 : p,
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
