// A plan on the GPU. Each loop holds one instruction, which is run whole.
#pragma once

#include "cuda/device.h"
#include "runtime/program.h"

namespace pynet::cuda {

KernelFactory make_kernel;

// Contiguous rows of bytes, or of the type that they are read as; or else compressed sparse rows.
struct DeviceFeed {
  const std::byte* data;
  Index item_bytes;
  const Index* starts;
  const Index* columns;
  Index stored;
};

// Steps over rows [start, stop) in batches, for about `seconds` at most. Addresses are on the GPU.
struct DeviceRun {
  std::vector<DeviceFeed> feeds;
  std::vector<std::byte*> outputs;
  const Index* order;
  Index start;
  Index stop;
  Index batch_size;
  double seconds;
};

class DeviceProgram : public Plan {
 public:
  DeviceProgram();
  ~DeviceProgram();

  // Sends the variables that have changed on the host, and brings back those that it changes.
  // Calls from several threads are serialized.
  Outcome run(const DeviceRun& run);

 private:
  class Workspace;
  std::unique_ptr<Workspace> workspace_;
};

}  // namespace pynet::cuda
