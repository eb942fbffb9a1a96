// Sums of scattered terms, one for each row of a table.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// Most rows get few terms. One that gets many, as that of a padding id does, moves each block of
// them into a float64 total, so that no chain of float32 additions grows long.
template <class T>
class RowSums {
 public:
  RowSums(Index rows, Index width, Index terms)
      : width_(width),
        counted_(std::is_same_v<T, float> && terms > kLongestChain ? rows : 0),
        most_totals_(min(counted_, terms / kBlockTerms)) {}

  // The memory that `start` needs.
  Index bytes() const {
    return most_totals_ * (width_ * sizeof(double) + sizeof(Index)) + counted_ * sizeof(Counter);
  }

  // The table's rows must be zeros by the time of their first term.
  void start(T* table, std::byte* memory) {
    table_ = table;
    totals_ = reinterpret_cast<double*>(memory);
    rows_ = reinterpret_cast<Index*>(totals_ + most_totals_ * width_);
    counters_ = reinterpret_cast<Counter*>(rows_ + most_totals_);
    if (counted_) __builtin_memset(memory, 0, bytes());
  }

  PYNET_INLINE void add(Index row, const T* term, T factor) {
    const Index width = width_;
    T* const sum = table_ + row * width;
    for (Index j = 0; j < width; j += kLanes<T>) {
      store(sum + j, multiply_add(load(term + j), splat(factor), load(sum + j)), width - j);
    }
    if (counted_ && ++counters_[row].terms % kBlockTerms == 0) move_to_total(row);
  }

  void finish() {
    for (Index total = 0; total < used_; ++total) {
      T* const sum = table_ + rows_[total] * width_;
      for (Index j = 0; j < width_; ++j) sum[j] += totals_[total * width_ + j];
    }
  }

 private:
  static constexpr Index kBlockTerms = 1024;

  struct Counter {
    std::uint32_t terms;
    std::uint32_t total;  // its number, from 1
  };

  void move_to_total(Index row) {
    std::uint32_t& total = counters_[row].total;
    if (!total && used_ == most_totals_) return;  // only if the caller changes a sparse feed
    if (!total) rows_[(total = ++used_) - 1] = row;
    T* const sum = table_ + row * width_;
    for (Index j = 0; j < width_; ++j) totals_[(total - 1) * width_ + j] += sum[j], sum[j] = 0;
  }

  const Index width_, counted_, most_totals_;
  Index used_ = 0;
  T* table_ = nullptr;
  double* totals_ = nullptr;
  Index* rows_ = nullptr;  // of each total
  Counter* counters_ = nullptr;
};

}  // namespace pynet::PYNET_ISA
