// Reads the compiler's plans.
#include "python/common.h"

namespace pynet {
namespace {

Instruction read_instruction(py::handle record, KernelFactory* make_kernel, const Plan& plan) {
  Instruction instruction{std::make_unique<Parameters>(), nullptr, {}, {}};
  for (const auto& [name, value] : field<py::dict>(record, "parameters")) {
    const auto values =
        py::array_t<Index, py::array::c_style | py::array::forcecast>::ensure(value);
    require(bool(values), "a kernel parameter must hold integers");
    instruction.parameters->values[name.cast<std::string>()].assign(values.data(),
                                                                    values.data() + values.size());
  }
  const auto name = field<std::string>(record, "kernel");
  const auto type = static_cast<Type>(field<int>(record, "type"));
  instruction.kernel.reset(make_kernel(name.c_str(), type, *instruction.parameters));
  if (!instruction.kernel) throw std::invalid_argument("no kernel " + name + " for this type");
  for (const auto& [buffer, stride, part_stride, time_stride, row_time_stride] :
       field<std::vector<std::tuple<std::size_t, Index, Index, Index, Index>>>(record,
                                                                               "operands")) {
    require(buffer < plan.buffers.size(), "an operand refers to no buffer");
    instruction.operands.push_back(
        {static_cast<int>(buffer), stride, part_stride, time_stride, row_time_stride});
  }
  for (const auto& [operand, is_output, port, element_type, stride] :
       field<std::vector<std::tuple<std::size_t, bool, std::size_t, int, Index>>>(record,
                                                                                  "zero_copy")) {
    require(operand < instruction.operands.size() &&
                port < (is_output ? plan.outputs : plan.feeds).size(),
            "a zero-copy operand refers to no operand or port");
    instruction.zero_copy.push_back(
        {static_cast<int>(operand), is_output, port, static_cast<Type>(element_type), stride});
  }
  instruction.calls = field<Index>(record, "calls");
  instruction.extent = field<Index>(record, "extent");
  return instruction;
}

std::vector<Phase> read_phases(py::handle records, KernelFactory* make_kernel, Plan& plan) {
  std::vector<Phase> phases;
  for (const py::handle loops : records) {
    Phase& phase = phases.emplace_back();
    for (const py::handle record : loops) {
      phase.push_back({field<std::optional<Index>>(record, "extent"),
                       field<Index>(record, "chunk"),
                       field<Index>(record, "parts"),
                       field<double>(record, "fixed_cost"),
                       field<double>(record, "row_cost"),
                       field<bool>(record, "updates"),
                       {},
                       {}});
      require(phase.back().chunk > 0, "a loop's chunk must be positive");
      for (const py::handle instruction : record.attr("instructions")) {
        phase.back().instructions.push_back(read_instruction(instruction, make_kernel, plan));
        phase.back().instructions.back().number = plan.instruction_count++;
      }
      for (const auto& [begin, end, length, reverse] :
           field<std::vector<std::tuple<std::size_t, std::size_t, Index, bool>>>(record,
                                                                                 "repeats")) {
        require(begin < end && end <= phase.back().instructions.size(),
                "a repeat refers to no instructions");
        phase.back().repeats.push_back({begin, end, length, reverse});
      }
    }
  }
  return phases;
}

std::vector<Port> read_ports(py::handle records) {
  std::vector<Port> ports;
  for (const py::handle record : records) {
    ports.push_back({field<Index>(record, "size"), field<bool>(record, "per_row"),
                     field<bool>(record, "sparse")});
  }
  return ports;
}

}  // namespace

void read_plan(py::handle record, KernelFactory* make_kernel, Plan& plan) {
  for (const py::handle entry : record.attr("buffers")) {
    const Buffer buffer{static_cast<Place>(field<int>(entry, "place")),
                        field<Index>(entry, "bytes"),
                        field<std::shared_ptr<Storage>>(entry, "storage"),
                        field<bool>(entry, "written"),
                        field<Index>(entry, "row_bytes"),
                        field<Index>(entry, "slice_bytes")};
    require(buffer.place == Place::storage
                ? buffer.storage && buffer.storage->bytes() >= buffer.bytes
                : !buffer.storage && !buffer.written && buffer.bytes >= 0,
            "a buffer doesn't match its storage");
    plan.buffers.push_back(buffer);
  }
  plan.feeds = read_ports(record.attr("feeds"));
  plan.outputs = read_ports(record.attr("outputs"));
  plan.prologue = read_phases(record.attr("prologue"), make_kernel, plan);
  plan.step = read_phases(record.attr("step"), make_kernel, plan);
  plan.parts = field<Index>(record, "parts");
  require(plan.parts > 0, "a plan needs at least one part");
  plan.prologue_counts_rows = field<bool>(record, "prologue_counts_rows");
}

}  // namespace pynet
