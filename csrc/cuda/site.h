// What a kernel is given to turn one instruction into launches, and what those see of a run.
#pragma once

#include <algorithm>
#include <list>

#include "cuda/device.h"
#include "cuda/program.h"
#include "cuda/threads.h"
#include "kernels/formulas.h"

namespace pynet::cuda {

// The state of a run. It lies on the GPU, so that one graph serves every batch of any data.
struct Control {
  static constexpr unsigned long long kNoFault = ~0ull;
  static constexpr int kPositionBits = 44;

  // Which row of the feeds a row of the batch is.
  PYNET_DEVICE Index source(Index row) const { return order ? order[start + row] : start + row; }

  // Keeps the least (tag, position). Its value is certain only once the step has run a second time.
  PYNET_DEVICE void report(Index tag, Index row, double bad) {
    const auto key = static_cast<unsigned long long>(tag) << kPositionBits | (start + row);
    if (key <= atomic_minimum(&fault, key)) value = bad;
  }

  const DeviceFeed* feeds;
  std::byte* const* outputs;
  const Index* order;
  Index start;
  unsigned long long fault = kNoFault;
  double value = 0;
};

// Launches, and the tables and scratch memory that they use.
struct Recording {
  std::vector<Launch> launches;
  std::list<DeviceMemory> memory;
};

inline constexpr Index kMostBlocks =
    4096;  // a few for each multiprocessor; more work is looped over

// Calls work(i) for each i below `count`, unless the guard shows a fault.
template <class Work>
struct ForEach {
  PYNET_DEVICE void operator()(Block block) const {
    if (guard && guard->fault != Control::kNoFault) return;
    block.each([&](int thread) {
      const Index stride = block.count() * kThreads;
      for (Index i = block.number() * kThreads + thread; i < count; i += stride) work(i);
    });
  }

  Index count;
  const Control* guard;
  Work work;
};

// A call that does all of its loop at once. Its operands are addresses on the GPU.
struct Site : Call {
  Index integer(const char* name) const { return pynet::integer(*parameters, name); }
  Index factor(const char* name) const { return size(*parameters, name).factor; }
  Index count(const char* name) const {
    return factor(name) * units[static_cast<int>(size(*parameters, name).unit)];
  }
  Table table(const char* name) const { return pynet::table(*parameters, name); }

  template <class T>
  T* operand(Index number) const {
    return reinterpret_cast<T*>(operands[number]);
  }

  template <class T>
  T* allocate(Index count) const {
    return reinterpret_cast<T*>(recording->memory.emplace_back(count * sizeof(T)).data());
  }

  template <class T>
  const T* upload(const std::vector<T>& values) const {
    const T* const result = allocate<T>(values.size());
    recording->memory.back().write(0, values.data(), values.size() * sizeof(T));
    return result;
  }

  // Each of up to that many blocks calls body(block).
  template <class Body>
  void launch(Index blocks, const Body& body) const {
    if (blocks == 0) return;
    recording->launches.push_back({reinterpret_cast<const void*>(&run_block<Body>),
                                   static_cast<unsigned>(std::min(blocks, kMostBlocks)),
                                   std::make_shared<Body>(body)});
  }

  template <class Work>
  void for_each(Index count, const Work& work) const {
    launch(divide_up(count, kThreads), ForEach<Work>{count, updates ? control : nullptr, work});
  }

  const Parameters* parameters;
  Recording* recording;
  Control* control;
  bool updates;  // it changes a variable, which must not happen after a fault
};

// Element i of an array with any strides. The first axis is as long as it needs to be.
struct View {
  // Reads the next of a table of (offset, dimensions, shape..., strides...).
  static View next(const Index*& cursor) {
    View view{cursor[0], cursor[1], {}, {}};
    std::copy_n(cursor + 2, view.dimensions, view.shape);
    std::copy_n(cursor + 2 + view.dimensions, view.dimensions, view.strides);
    cursor += 2 + 2 * view.dimensions;
    return view;
  }

  PYNET_DEVICE Index operator[](Index i) const {
    Index at = offset;
    for (Index axis = dimensions - 1; axis > 0; --axis) {
      at += i % shape[axis] * strides[axis];
      i /= shape[axis];
    }
    return at + i * strides[0];
  }

  Index offset, dimensions, shape[kMaxDimensions], strides[kMaxDimensions];
};

// How a window moves along one axis of an image.
struct Axis {
  static Axis of(Table values) {
    const Index* v = values.data;
    return {v[0], v[1], v[2], v[3], v[4], v[5]};
  }

  // The cell under a window's tap, or -1 in the padding.
  PYNET_DEVICE Index cell(Index window, Index tap) const {
    const Index at = window * stride + tap * dilation - padding;
    return at >= 0 && at < length ? at : -1;
  }

  // The window whose tap lies on a cell, or -1 if there is none.
  PYNET_DEVICE Index window(Index cell, Index tap) const {
    const Index start = cell + padding - tap * dilation;
    return start >= 0 && start % stride == 0 && start / stride < windows ? start / stride : -1;
  }

  Index length, windows, taps, stride, padding, dilation;
};

using Recorder = void(const Site& site);

// These define and register the kernel `name`, from the template of that name. Start a line of a
// .cu file with one: that is where cmake/kernel_list.cmake looks.
#define PYNET_FOR_FLOATS(name)                                                                   \
  Recorder* find_##name(Type type) {                                                             \
    return type == Type::float32 ? name<float> : type == Type::float64 ? name<double> : nullptr; \
  }
#define PYNET_FOR_ALL_TYPES(name)                 \
  Recorder* find_##name(Type type) {              \
    return type == Type::float32   ? name<float>  \
           : type == Type::float64 ? name<double> \
                                   : name<Index>; \
  }
// For a plain function, whose parameters give its types.
#define PYNET_FOR_MIXED_TYPES(name) \
  Recorder* find_##name(Type) { return name; }

}  // namespace pynet::cuda
