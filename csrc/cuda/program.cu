#include <chrono>
#include <map>

#include "cuda/site.h"

namespace pynet::cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Index kStepsPerGraph = 8;
constexpr std::size_t kMostBatchSizes = 4;  // whose launches are kept

struct Mirror : DeviceMemory {
  using DeviceMemory::DeviceMemory;
  std::optional<std::uint64_t> version;
};

Mirror& mirror_of(Storage& storage) {
  if (!storage.mirror) storage.mirror = std::make_shared<Mirror>(storage.bytes());
  return *static_cast<Mirror*>(storage.mirror.get());
}

void send(Storage& storage) {
  Mirror& mirror = mirror_of(storage);
  const std::uint64_t version = storage.version;
  if (mirror.version != version) mirror.write(0, storage.data(), storage.bytes());
  mirror.version = version;
}

void fetch(Storage& storage) {
  Mirror& mirror = mirror_of(storage);
  mirror.read(storage.data(), storage.bytes());
  mirror.version = ++storage.version;
}

// The launches for batches of one size.
struct Steps {
  void enqueue(Index count) {
    if (!graph && count >= kStepsPerGraph) {
      std::vector<Launch> launches;
      for (Index i = 0; i < kStepsPerGraph; ++i) {
        launches.insert(launches.end(), step.launches.begin(), step.launches.end());
      }
      graph.emplace(launches);
    }
    for (; count >= kStepsPerGraph; count -= kStepsPerGraph) graph->enqueue();
    for (; count > 0; --count) std::ranges::for_each(step.launches, cuda::enqueue);
  }

  Recording prologue, step;
  std::optional<Graph> graph;
};

// After a fault the position stands still, and no variable changes: later steps only repeat it.
void advance(const Site& site, Index rows) {
  Control* const control = site.control;
  site.for_each(1, [=] PYNET_DEVICE(Index) { control->start += rows; });
}

}  // namespace

class DeviceProgram::Workspace {
 public:
  Workspace(const Plan& plan, Index rows)
      : plan_(plan),
        rows_(rows),
        feeds_(plan.feeds.size() * sizeof(DeviceFeed)),
        outputs_(plan.outputs.size() * sizeof(std::byte*)) {
    for (const Buffer& buffer : plan.buffers) {
      const Index copies = buffer.place == Place::rows ? rows : 1;
      if (static_cast<double>(buffer.bytes) * copies > 0x1p60) {
        throw OutOfDeviceMemory("cannot allocate over an exbibyte on the GPU");
      }
      buffers_.push_back(buffer.storage ? mirror_of(*buffer.storage).data()
                                        : memory_.emplace_back(buffer.bytes * copies).data());
    }
  }

  bool fits(Index rows) const { return rows <= rows_; }

  Outcome run(const DeviceRun& run) {
    const auto started = Clock::now();
    Control state = begin(run);
    const Steps* prepared = nullptr;
    // The host waits for the GPU only between rounds, which grow to a fraction of the time allowed.
    for (Index round = 1;;) {
      const Index left = run.stop - state.start, rows = std::min(run.batch_size, left);
      Steps& steps = steps_for(rows);
      if (&steps != prepared || rows < run.batch_size) {
        std::ranges::for_each(steps.prologue.launches, enqueue);
      }
      prepared = &steps;
      steps.enqueue(rows == 0 ? 1 : std::min(round, left / rows));
      control_.read(&state, sizeof state);
      if (state.fault != Control::kNoFault) return {state.start, 1, learn_fault(steps)};
      const double seconds = std::chrono::duration<double>(Clock::now() - started).count();
      if (state.start == run.stop || seconds >= run.seconds) return {state.start, 1, {}};
      if (8 * seconds < run.seconds) round = std::min(4 * round, run.stop);
    }
  }

 private:
  Control begin(const DeviceRun& run) {
    feeds_.write(0, run.feeds.data(), feeds_.bytes());
    outputs_.write(0, run.outputs.data(), outputs_.bytes());
    const Control state{reinterpret_cast<const DeviceFeed*>(feeds_.data()),
                        reinterpret_cast<std::byte* const*>(outputs_.data()), run.order, run.start};
    control_.write(0, &state, sizeof state);
    return state;
  }

  Fault learn_fault(Steps& steps) {
    std::ranges::for_each(steps.prologue.launches, enqueue);
    steps.enqueue(1);
    Control state;
    control_.read(&state, sizeof state);
    return {static_cast<Index>(state.fault >> Control::kPositionBits),
            static_cast<Index>(state.fault % (1ull << Control::kPositionBits)), state.value};
  }

  Steps& steps_for(Index rows) {
    if (const auto known = steps_.find(rows); known != steps_.end()) return *known->second;
    if (steps_.size() == kMostBatchSizes) steps_.erase(steps_.begin());
    auto steps = std::make_unique<Steps>();
    Site site{};
    site.control = reinterpret_cast<Control*>(control_.data());
    record(plan_.prologue, rows, site, steps->prologue);
    record(plan_.step, rows, site, steps->step);
    site.updates = true;
    advance(site, rows);
    return *(steps_[rows] = std::move(steps));
  }

  void record(const std::vector<Phase>& phases, Index rows, Site& site, Recording& recording) {
    site.recording = &recording;
    for (const Phase& phase : phases) {
      const Loop& loop = phase.at(0);
      loop.for_calls([&](const Instruction& instruction, Index time) {
        std::vector<std::byte*> operands;
        for (const Operand& operand : instruction.operands) {
          operands.push_back(buffers_[operand.buffer] + operand.offset_at(time, rows));
        }
        site.operands = operands.data();
        site.units[static_cast<int>(Unit::one)] = 1;
        site.units[static_cast<int>(Unit::slice)] =
            instruction.extent ? instruction.extent : loop.extent.value_or(rows);
        site.units[static_cast<int>(Unit::rows)] = rows;
        site.parameters = instruction.parameters.get();
        site.updates = loop.updates;
        instruction.kernel->run(site);
      });
    }
  }

  const Plan& plan_;
  const Index rows_;
  DeviceMemory control_{sizeof(Control)}, feeds_, outputs_;
  std::list<DeviceMemory> memory_;
  std::vector<std::byte*> buffers_;
  std::map<Index, std::unique_ptr<Steps>> steps_;
};

DeviceProgram::DeviceProgram() = default;
DeviceProgram::~DeviceProgram() = default;

Outcome DeviceProgram::run(const DeviceRun& run) {
  static std::mutex turn;
  const std::lock_guard lock(turn);
  const Index rows = std::min(run.batch_size, run.stop - run.start);
  if (!workspace_ || !workspace_->fits(rows)) {
    workspace_.reset();
    workspace_ = std::make_unique<Workspace>(*this, rows);
  }
  for (const Buffer& buffer : buffers) {
    if (buffer.storage) send(*buffer.storage);
    // If the run throws, the host's value is still the true one.
    if (buffer.written) mirror_of(*buffer.storage).version.reset();
  }
  const Outcome outcome = workspace_->run(run);
  for (const Buffer& buffer : buffers) {
    if (buffer.written) fetch(*buffer.storage);
  }
  return outcome;
}

}  // namespace pynet::cuda
