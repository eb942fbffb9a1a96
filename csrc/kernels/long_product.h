// A product whose sums are too long for one chain of float32 additions.
#pragma once

#include "kernels/sums.h"

namespace pynet::PYNET_ISA {

// Computes `output` as the compensated sum of some blocks of its terms. `factors(block, rows,
// columns)` returns a block's product for those rows and columns, without an output.
template <class T, class Factors>
void multiply_in_blocks(const Product<T>& output, Index blocks, ThreadIndex thread,
                        Factors factors) {
  constexpr Index kBandRows = 96, lanes = kLanes<T>;  // enough rows to repay reading b again
  Vector<T> terms[kBandRows][kPanelVectors];
  CompensatedSum<Vector<T>> totals[kBandRows][kPanelVectors];
  Panels<T>(output.columns).for_own_blocks(output.rows, thread, [&](Range own, Range panel) {
    const Index vectors = divide_up(panel.end - panel.begin, lanes);
    for (Index top = own.begin; top < own.end; top += kBandRows) {
      const Index rows = min(kBandRows, own.end - top);
      const auto for_each = [&](auto visit) {
        for (Index row = 0; row < rows; ++row) {
          for (Index v = 0; v < vectors; ++v) visit(row, v);
        }
      };
      for_each([&](Index row, Index v) { totals[row][v] = {}; });
      for (Index block = 0; block < blocks; ++block) {
        Product<T> product = factors(block, Range{top, top + rows}, panel);
        product.rows = rows, product.columns = vectors * lanes;
        product.c = reinterpret_cast<T*>(terms), product.c_rows = {kPanelColumns<T>};
        multiply(product);
        for_each([&](Index row, Index v) { totals[row][v].add(terms[row][v]); });
      }
      for_each([&](Index row, Index v) {
        const Index column = panel.begin + v * lanes;
        Sums<T, 1, 1> sums(output, top + row, {column, min(column + lanes, panel.end)});
        sums.values[0][0] += totals[row][v].value;
        sums.finish();
      });
    }
  });
}

}  // namespace pynet::PYNET_ISA
