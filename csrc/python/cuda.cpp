// pynet._cuda: builds programs from the compiler's plans and runs them on the GPU's memory.
#include "cuda/program.h"
#include "python/common.h"

namespace pynet::cuda {
namespace {

using FeedRecord = std::tuple<DeviceMemory*, Index, DeviceMemory*, DeviceMemory*>;

const Index* indices_in(const DeviceMemory* memory) {
  return memory ? reinterpret_cast<const Index*>(memory->data()) : nullptr;
}

Index count_of(const DeviceMemory* indices) { return indices->bytes() / Index{sizeof(Index)}; }

DeviceFeed read_feed(const FeedRecord& record, const Port& port, Index rows) {
  const auto [values, item_bytes, starts, columns] = record;
  require(values && item_bytes > 0, "a feed has no values");
  Index stored = values->bytes() / item_bytes;
  if (port.sparse) {
    require(starts && columns && count_of(starts) > rows, "a sparse feed has too few rows");
    stored = std::min(stored, count_of(columns));
  } else {
    require(port.size == 0 || stored / port.size >= (port.per_row ? rows : 1),
            "a feed is too small");
  }
  return {values->data(), item_bytes, indices_in(starts), indices_in(columns), stored};
}

py::tuple run_program(DeviceProgram& program, const std::vector<std::optional<FeedRecord>>& feeds,
                      const std::vector<DeviceMemory*>& outputs, const DeviceMemory* order,
                      Index start, Index stop, Index batch_size, double seconds) {
  require(0 <= start && start <= stop && batch_size > 0, "the range of rows is invalid");
  require(feeds.size() == program.feeds.size() && outputs.size() == program.outputs.size(),
          "the number of feeds or outputs is wrong");
  require(!order || stop <= count_of(order), "the order has too few rows");
  DeviceRun run{{}, {}, indices_in(order), start, stop, batch_size, seconds};
  for (const Port& port : program.feeds) {
    const auto& feed = feeds[run.feeds.size()];
    run.feeds.push_back(feed ? read_feed(*feed, port, order ? count_of(order) : stop)
                             : DeviceFeed{});
  }
  for (const Port& port : program.outputs) {
    const DeviceMemory* output = outputs[run.outputs.size()];
    require(output && (port.size == 0 || output->bytes() / port.size >= (port.per_row ? stop : 1)),
            "an output is too small");
    run.outputs.push_back(output->data());
  }
  const Outcome outcome = [&] {
    const WithoutGil unlocked;
    return program.run(run);
  }();
  return py::make_tuple(outcome.position, describe(outcome.fault));
}

void check_copy(const DeviceMemory& memory, Index offset, const py::array& array) {
  require((array.flags() & py::array::c_style) && offset >= 0 &&
              array.nbytes() <= memory.bytes() - offset,
          "an array must be contiguous, and fit the memory");
}

}  // namespace
}  // namespace pynet::cuda

PYBIND11_MODULE(_cuda, module) {
  using namespace pynet;
  using namespace pynet::cuda;
  module.doc() = "pynet's CUDA runtime and kernels. Documented in _cuda.pyi.";
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const OutOfDeviceMemory& error) {
      py::set_error(PyExc_MemoryError, error.what());
    }
  });

  module.def("check_device", check_device);
  module.def("free_bytes", free_bytes);

  py::class_<DeviceMemory>(module, "Memory")
      .def(py::init<Index>(), py::arg("bytes"))
      .def("write",
           [](DeviceMemory& memory, Index offset, const py::array& source) {
             check_copy(memory, offset, source);
             memory.write(offset, source.data(), source.nbytes());
           })
      .def("read", [](const DeviceMemory& memory, py::array target) {
        check_copy(memory, 0, target);
        memory.read(target.mutable_data(), target.nbytes());
      });

  py::class_<DeviceProgram>(module, "Program")
      .def(py::init([](py::handle plan) {
             auto program = std::make_unique<DeviceProgram>();
             read_plan(plan, make_kernel, *program);
             return program;
           }),
           py::arg("plan"))
      .def("run", run_program);
}
