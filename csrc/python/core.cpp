// pynet._core: builds programs from the compiler's plans and runs them on NumPy arrays.
#include "kernels/opcodes.h"
#include "python/common.h"
#include "runtime/hash.h"
#include "runtime/interruption.h"
#include "runtime/isa.h"
#include "runtime/program.h"
#include "runtime/threads.h"

using namespace py::literals;

namespace pynet {
namespace {

std::unique_ptr<Program> read_program(py::handle plan, const std::string& isa) {
  auto program = std::make_unique<Program>();
  read_plan(plan, find_instruction_set(isa).make_kernel, *program);
  return program;
}

// Reading a call's arrays. Each is checked against what the program will touch.

py::array as_array(py::handle object) {
  require(py::isinstance<py::array>(object), "feeds and outputs must be NumPy arrays");
  return py::reinterpret_borrow<py::array>(object);
}

Feed read_dense(const py::array& array, const Port& port, Index rows) {
  const py::dtype type = array.dtype();
  Feed feed{static_cast<const std::byte*>(array.data()),
            type.kind(),
            static_cast<int>(type.itemsize()),
            0,
            0,
            {},
            {}};
  require(std::string_view("biuf").find(feed.kind) != std::string_view::npos &&
              feed.item_bytes <= 8 && type.byteorder() != '>',
          "a feed must hold native booleans, integers or floats");
  require(array.ndim() <= kMaxDimensions, "a feed has too many dimensions");
  if (port.per_row) {
    require(array.ndim() > 0 && array.shape(0) >= rows, "a feed has too few rows");
    feed.row_stride = array.strides(0);
  }
  Index elements = 1;
  for (py::ssize_t axis = port.per_row; axis < array.ndim(); ++axis) {
    const Index length = array.shape(axis), stride = array.strides(axis);
    elements *= length;
    if (length == 1) continue;
    const bool merges = feed.dimensions > 0 && feed.strides[feed.dimensions - 1] == length * stride;
    if (!merges) feed.shape[feed.dimensions++] = 1;
    feed.shape[feed.dimensions - 1] *= length;
    feed.strides[feed.dimensions - 1] = stride;
  }
  if (feed.dimensions == 0) {
    feed.shape[feed.dimensions++] = 1;
    feed.strides[0] = feed.item_bytes;
  }
  require(elements == port.size, "a feed has the wrong size");
  return feed;
}

// The record is a pynet.compiler.sparse.SparseRows. Kernels check its indices as they read them.
Feed read_sparse(py::handle record, const Port& port, Index rows) {
  const py::array values = as_array(record.attr("values")),
                  starts = as_array(record.attr("starts"));
  const py::array columns = as_array(record.attr("columns"));
  for (const py::array& part : {values, starts, columns}) {
    require(part.ndim() == 1 && (part.flags() & py::array::c_style),
            "a sparse feed's arrays must be contiguous vectors");
  }
  require(starts.dtype().equal(columns.dtype()) && starts.dtype().kind() == 'i' &&
              starts.itemsize() >= 4 && starts.dtype().byteorder() != '>',
          "a sparse feed's indices must be all int32 or all int64");
  require(starts.size() > rows && field<Index>(record, "width") == port.size,
          "a sparse feed has the wrong size");
  Feed feed = read_dense(values, {values.size(), false, false}, 0);
  feed.shape[0] = port.size;
  feed.starts = static_cast<const std::byte*>(starts.data());
  feed.columns = static_cast<const std::byte*>(columns.data());
  feed.index_bytes = static_cast<int>(starts.itemsize());
  feed.stored = std::min(values.size(), columns.size());
  return feed;
}

Feed read_feed(py::handle object, const Port& port, Index rows) {
  return port.sparse ? read_sparse(object, port, rows) : read_dense(as_array(object), port, rows);
}

std::byte* read_output(py::array array, const Port& port, Index rows) {
  require(array.flags() & py::array::c_style, "an output must be contiguous");
  require(port.size == 0 || array.nbytes() / port.size >= (port.per_row ? rows : 1),
          "an output is too small");
  return static_cast<std::byte*>(array.mutable_data());
}

// The rows of a data set in random order. The runtime owns them, so they need no checking.
struct Permutation {
  Permutation(Index size, std::uint64_t seed, std::uint64_t round) {
    require(size >= 0, "a permutation's size cannot be negative");
    try {
      rows.reserve(size);
    } catch (const std::exception&) {
      throw OutOfMemory(static_cast<double>(size) * sizeof(Index));
    }
    constexpr Index kRowsPerCtrlC = 1 << 20;
    while (std::ssize(rows) < size) {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      grow(std::min<Index>(size, std::ssize(rows) + kRowsPerCtrlC), split_mix(seed, round));
    }
  }

  // The inside-out Fisher-Yates shuffle: each new row swaps with a random one up to itself.
  void grow(Index size, std::uint64_t key) {
    const Index begin = std::ssize(rows);
    rows.resize(size);
    for (Index i = begin; i < size; ++i) {
      const auto other = static_cast<Index>((__uint128_t{split_mix(key, i)} * (i + 1)) >> 64);
      rows[i] = rows[other];
      rows[other] = i;
    }
  }

  std::vector<Index> rows;
};

// Some variables' memory, with the size of their floats or 0, to ask about in one call.
struct StorageGroup {
  bool all_finite(int threads) const {
    return std::all_of(members.begin(), members.end(), [&](const auto& member) {
      return !member.second || member.first->all_finite(member.second, threads);
    });
  }
  std::vector<std::uint64_t> versions() const {
    std::vector<std::uint64_t> found;
    for (const auto& member : members) found.push_back(member.first->version);
    return found;
  }

  std::vector<std::pair<std::shared_ptr<Storage>, int>> members;
};

// Ctrl-C may abort a step only under the default handler: a custom one expects it to go on.
bool ctrl_c_would_raise() {
  const auto signal = py::module_::import("signal"), threading = py::module_::import("threading");
  return threading.attr("current_thread")().is(threading.attr("main_thread")()) &&
         signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"));
}

py::tuple run_program(Program& program, const py::tuple& feeds, const py::tuple& outputs,
                      const py::object& order, Index start, Index stop, Index batch_size,
                      int thread_limit, bool obey_openmp, double seconds,
                      const py::object& timings) {
  require(0 <= start && start <= stop && batch_size > 0, "the range of rows is invalid");
  require(feeds.size() == program.feeds.size() && outputs.size() == program.outputs.size(),
          "the number of feeds or outputs is wrong");
  const auto* rows = order.is_none() ? nullptr : &order.cast<const Permutation&>().rows;
  require(!rows || stop <= std::ssize(*rows), "the order has too few rows");
  std::vector<Feed> sources;
  sources.reserve(feeds.size());
  for (const Port& port : program.feeds) {
    sources.push_back(read_feed(feeds[sources.size()], port, rows ? rows->size() : stop));
  }
  std::vector<std::byte*> targets;
  for (const Port& port : program.outputs) {
    targets.push_back(read_output(as_array(outputs[targets.size()]), port, stop));
  }
  const int threads = obey_openmp ? std::min(thread_limit, openmp_threads()) : thread_limit;
  const Port table{threads * program.instruction_count * Index{sizeof(double)}, false, false};
  auto* times = timings.is_none()
                    ? nullptr
                    : reinterpret_cast<double*>(read_output(as_array(timings), table, 0));
  const Index batch = std::min(batch_size, stop - start);
  const bool is_long = cost_of(program.prologue, batch) + cost_of(program.step, batch) > kLongWork;
  const Outcome outcome = [&] {
    std::optional<Interruption> interruption;
    if (is_long && ctrl_c_would_raise()) interruption.emplace();
    const WithoutGil unlocked;
    return program.run({sources.data(), targets.data(), rows ? rows->data() : nullptr, start, stop,
                        batch_size, threads, seconds, times,
                        interruption ? &*interruption : nullptr});
  }();
  const auto& fault = outcome.fault;
  if (fault && fault->tag == kInterrupted) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw py::error_already_set();
  }
  return py::make_tuple(outcome.position, outcome.threads, describe(fault));
}

}  // namespace
}  // namespace pynet

PYBIND11_MODULE(_core, module) {
  using namespace pynet;
  module.doc() = "pynet's native runtime and kernels. Documented in _core.pyi.";
  prepare_for_fork();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const OutOfMemory& error) {
      py::set_error(PyExc_MemoryError, error.what());
    }
  });

#define PYNET_NAME(name, formula) #name,
  module.attr("OPCODES") = std::vector<std::string>{PYNET_OPCODES(PYNET_NAME)};
  py::dict instruction_sets;
  for (const auto& set : supported_instruction_sets()) {
    instruction_sets[set.name.c_str()] = set.vector_bytes;
  }
  module.attr("INSTRUCTION_SETS") = instruction_sets;
  module.attr("MAX_DIMENSIONS") = kMaxDimensions;
  module.attr("HAS_OPENMP") = has_openmp();
  module.attr("COMPILER") = __VERSION__;
  module.def("openmp_threads", openmp_threads);

  py::class_<Storage, std::shared_ptr<Storage>>(module, "Storage", py::buffer_protocol())
      .def(py::init<Index>(), "bytes"_a)
      .def("touch", [](Storage& storage) { ++storage.version; })
      .def("copy_from", &Storage::copy_from)
      .def_buffer([](Storage& storage) {
        return py::buffer_info(reinterpret_cast<std::uint8_t*>(storage.data()), storage.bytes());
      });

  py::class_<StorageGroup>(module, "StorageGroup")
      .def(py::init<decltype(StorageGroup::members)>())
      .def("all_finite", &StorageGroup::all_finite)
      .def("versions", &StorageGroup::versions);

  py::class_<Permutation>(module, "Permutation", py::buffer_protocol())
      .def(py::init<Index, std::uint64_t, std::uint64_t>(), "size"_a, "seed"_a, "round"_a)
      .def_buffer([](const Permutation& order) {
        return py::buffer_info(order.rows.data(), std::ssize(order.rows));
      });

  py::class_<Program>(module, "Program")
      .def(py::init(&read_program), "plan"_a, "isa"_a)
      .def("run", run_program);
}
