#include <cuda_runtime.h>

#include <string>

#include "cuda/device.h"
#include "cuda/threads.h"

namespace pynet::cuda {
namespace {

void check(cudaError_t status, const std::string& context = "CUDA failed") {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it
  const std::string message = context + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) throw OutOfDeviceMemory(message);
  throw std::runtime_error(message);
}

// pynet works on the first visible GPU, and leaves the thread's choice as another library made it.
class OnDevice {
 public:
  OnDevice() {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(0));
  }
  ~OnDevice() { cudaSetDevice(previous_); }

  cudaStream_t stream() const {
    static const cudaStream_t own = [] {
      cudaStream_t created;
      check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
      return created;
    }();
    return own;
  }

 private:
  int previous_ = 0;
};

void copy(void* to, const void* from, Index bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const OnDevice device;
  check(cudaMemcpyAsync(to, from, bytes, kind, device.stream()));
  check(cudaStreamSynchronize(device.stream()));
}

__global__ void do_nothing() {}

}  // namespace

void check_device() {
  int driver = 0, count = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw std::runtime_error("device=\"cuda\" needs NVIDIA's driver, and none is installed");
  }
  check(cudaGetDeviceCount(&count), "device=\"cuda\" found no GPU that it can use");
  const OnDevice device;
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, do_nothing), "device=\"cuda\" cannot run on this GPU");
}

Index free_bytes() {
  const OnDevice device;
  std::size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total));
  return static_cast<Index>(free);
}

DeviceMemory::DeviceMemory(Index bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  const OnDevice device;
  check(cudaMalloc(&data_, bytes),
        "cannot allocate " + std::to_string(bytes >> 20) + " MiB on the GPU");
}

// It waits for queued work. It fails only as the process ends, or after an error that was reported.
DeviceMemory::~DeviceMemory() {
  if (data_) cudaFree(data_);
}

void DeviceMemory::write(Index offset, const void* from, Index bytes) {
  copy(data_ + offset, from, bytes, cudaMemcpyHostToDevice);
}

void DeviceMemory::read(void* to, Index bytes) const {
  copy(to, data_, bytes, cudaMemcpyDeviceToHost);
}

void enqueue(const Launch& launch) {
  const OnDevice device;
  void* arguments[] = {launch.argument.get()};
  check(cudaLaunchKernel(launch.function, dim3(launch.blocks), dim3(kThreads), arguments, 0,
                         device.stream()));
}

Graph::Graph(const std::vector<Launch>& launches) {
  const OnDevice device;
  cudaGraph_t graph;
  check(cudaGraphCreate(&graph, 0));
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  cudaGraphNode_t last = nullptr;
  for (const Launch& launch : launches) {
    void* arguments[] = {launch.argument.get()};
    cudaKernelNodeParams kernel{};
    kernel.func = const_cast<void*>(launch.function);
    kernel.gridDim = dim3(launch.blocks);
    kernel.blockDim = dim3(kThreads);
    kernel.kernelParams = arguments;
    const cudaGraphNode_t before = last;
    check(
        cudaGraphAddKernelNode(&last, graph, before ? &before : nullptr, before ? 1 : 0, &kernel));
  }
  cudaGraphExec_t executable;
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  handle_ = executable;
}

Graph::~Graph() { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(handle_)); }

void Graph::enqueue() const {
  const OnDevice device;
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(handle_), device.stream()));
}

}  // namespace pynet::cuda
