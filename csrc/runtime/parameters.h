// The parameters of one instruction, by name.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/kernel.h"

namespace pynet {

struct Parameters {
  std::map<std::string, std::vector<Index>> values;
};

}  // namespace pynet
