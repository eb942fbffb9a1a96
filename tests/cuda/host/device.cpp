// Stands in for csrc/cuda/device.cu. Memory has its exact size and starts as NaN, and queued work
// runs only when something waits for it.
#include "cuda/device.h"

#include <cstring>
#include <mutex>
#include <string>

#include "cuda/threads.h"

namespace pynet::cuda {
namespace {

constexpr Index kCapacity = Index{2} << 30;

std::mutex mutex;
Index used = 0;
std::vector<Launch> queue;

std::unique_lock<std::mutex> wait_for_queue() {
  std::unique_lock lock(mutex);
  for (const Launch& launch : queue) {
    const auto run = reinterpret_cast<void (*)(const void*, Block)>(launch.function);
    for (Index block = launch.blocks; block-- > 0;)
      run(launch.argument.get(), {block, launch.blocks});
  }
  queue.clear();
  return lock;
}

}  // namespace

void check_device() {}

Index free_bytes() {
  const auto lock = wait_for_queue();
  return kCapacity - used;
}

DeviceMemory::DeviceMemory(Index bytes) : bytes_(bytes) {
  const std::lock_guard lock(mutex);
  if (bytes > kCapacity - used) {
    throw OutOfDeviceMemory("cannot allocate " + std::to_string(bytes >> 20) + " MiB on the GPU");
  }
  used += bytes;
  if (bytes > 0) std::memset(data_ = new std::byte[bytes], 0xff, bytes);
}

DeviceMemory::~DeviceMemory() {
  const auto lock = wait_for_queue();
  used -= bytes_;
  delete[] data_;
}

void DeviceMemory::write(Index offset, const void* from, Index bytes) {
  const auto lock = wait_for_queue();
  if (bytes > 0) std::memcpy(data_ + offset, from, bytes);
}

void DeviceMemory::read(void* to, Index bytes) const {
  const auto lock = wait_for_queue();
  if (bytes > 0) std::memcpy(to, data_, bytes);
}

void enqueue(const Launch& launch) {
  const std::lock_guard lock(mutex);
  queue.push_back(launch);
}

Graph::Graph(const std::vector<Launch>& launches) : handle_(new std::vector(launches)) {}
Graph::~Graph() { delete static_cast<std::vector<Launch>*>(handle_); }

void Graph::enqueue() const {
  for (const Launch& launch : *static_cast<std::vector<Launch>*>(handle_)) cuda::enqueue(launch);
}

}  // namespace pynet::cuda
