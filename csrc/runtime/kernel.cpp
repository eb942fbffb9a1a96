#include "runtime/kernel.h"

#include <stdexcept>

#include "runtime/parameters.h"

namespace pynet {
namespace {

const std::vector<Index>& find(const Parameters& parameters, const char* name) {
  const auto found = parameters.values.find(name);
  if (found == parameters.values.end()) {
    throw std::invalid_argument(std::string("missing kernel parameter: ") + name);
  }
  return found->second;
}

}  // namespace

Index integer(const Parameters& parameters, const char* name) {
  return find(parameters, name).at(0);
}

Size size(const Parameters& parameters, const char* name) {
  const auto& values = find(parameters, name);
  return {values.at(0), values.size() > 1 ? static_cast<Unit>(values[1]) : Unit::one};
}

Table table(const Parameters& parameters, const char* name) {
  const auto& values = find(parameters, name);
  return {values.data(), static_cast<Index>(values.size())};
}

Kernel::Kernel() : scratch_bytes(0) {}
Kernel::~Kernel() = default;

}  // namespace pynet
