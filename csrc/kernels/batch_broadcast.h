// Which of an operand's matrices each product of a batch reads, so that broadcasting copies none.
#pragma once

#include "runtime/kernel.h"

namespace pynet {

struct BatchBroadcast {
  PYNET_INLINE explicit BatchBroadcast(Table table)
      : repeats(table.data[0]), period(table.data[1]) {}

  PYNET_INLINE Index index(Index product) const {
    const Index matrix = repeats == 1 ? product : product / repeats;
    return period == 0 ? matrix : matrix % period;
  }

  Index repeats;  // consecutive products that read one matrix
  Index period;   // matrices after which the operand starts over, or 0 if it never does
};

}  // namespace pynet
