// All that the back end asks of the CUDA runtime. Work is queued on one stream, in order.
#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#include "runtime/kernel.h"

namespace pynet::cuda {

struct OutOfDeviceMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws std::runtime_error unless there is a driver, and a GPU that this build has code for.
void check_device();
Index free_bytes();

// Bytes on the GPU, with any contents. Copies wait for the work before them, and for themselves.
class DeviceMemory {
 public:
  explicit DeviceMemory(Index bytes);
  ~DeviceMemory();
  DeviceMemory(const DeviceMemory&) = delete;

  void write(Index offset, const void* from, Index bytes);
  void read(void* to, Index bytes) const;
  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }

 private:
  std::byte* data_ = nullptr;
  Index bytes_;
};

// A kernel, with its one argument.
struct Launch {
  const void* function;
  unsigned blocks;
  std::shared_ptr<void> argument;
};

void enqueue(const Launch& launch);

// Launches that follow one another, and are queued at the cost of one.
class Graph {
 public:
  explicit Graph(const std::vector<Launch>& launches);
  ~Graph();
  Graph(const Graph&) = delete;

  void enqueue() const;

 private:
  void* handle_;
};

}  // namespace pynet::cuda
