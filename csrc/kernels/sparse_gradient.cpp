// The gradient of a convolution's kernel, where a max-pool follows the convolution.
//
// Only each window's argmax has a gradient, and behind a ReLU not even all of those. So for each
// filter this lists the non-zero gradients, and sums their patches, vectorized along the patch.
#include "kernels/patches.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {
namespace {

// Each vector's address takes a general register.
constexpr int kTileVectors = 8;

// images, pooled gradient, argmax indices → kernel
template <class T>
struct SparseKernelGradient : ConfiguredKernel {
  struct Entry {
    std::int32_t offset;  // of the patch, from the band's first
    T gradient;
  };

  explicit SparseKernelGradient(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes = (patches.filters + kLanes<T>)*pitch * sizeof(T) +
                    patches.filters * (band + 1) * (sizeof(Entry) + sizeof(Index));
  }
  const Patches patches{parameters};
  const Table windows = table(parameters, "windows");  // the offset of each one's first patch
  const Table cells = table(parameters, "cells");      // and from there, of each cell's patch
  const Table vectors = table(parameters, "vectors");  // of each vector within a patch
  const Index band = integer(parameters, "band");  // as many windows as keep their patches in cache
  const Index pitch = vectors.size * kLanes<T>;

  template <int Count>
  static void add_patches(const T* x, const Index* offsets, const Entry* entry, const Entry* end,
                          T* sums) {
    const T* starts[Count];
    Vector<T> sum[Count];
    PYNET_UNROLL for (int v = 0; v < Count; ++v) {
      starts[v] = x + offsets[v];
      sum[v] = load(sums + v * kLanes<T>);
    }
    for (; entry != end; ++entry) {
      const Vector<T> gradient = splat(entry->gradient);
      PYNET_UNROLL for (int v = 0; v < Count; ++v) {
        sum[v] = multiply_add(load(starts[v] + entry->offset), gradient, sum[v]);
      }
    }
    PYNET_UNROLL for (int v = 0; v < Count; ++v) store(sums + v * kLanes<T>, sum[v]);
  }

  void run(const Call& call) const override {
    const Index filters = patches.filters;
    const Range own = thread_range(filters, call.thread);
    const Index owned = own.end - own.begin, tiles = divide_up(vectors.size, kTileVectors);
    T* const sums = reinterpret_cast<T*>(call.scratch);
    T* const swapped = sums + filters * pitch;
    auto* const counts = reinterpret_cast<Index*>(swapped + kLanes<T> * pitch);
    auto* const lists = reinterpret_cast<Entry*>(counts + filters);
    fill(sums, T{0}, owned * pitch);
    bool adds = call.accumulate;
    Index chained = 0;
    for (Index image = 0; image < resolve(patches.images, call); ++image) {
      for (Index first = 0; first < windows.size; first += band) {
        const Index count = min(band, windows.size - first),
                    at = (image * windows.size + first) * filters + own.begin;
        if ((chained += count) > kLongestChain) {
          write_kernel(call, sums, own, swapped, adds);
          fill(sums, T{0}, owned * pitch);
          adds = true, chained = count;
        }
        for (Index f = 0; f < owned; ++f) {
          counts[f] =
              list_nonzero_gradients(operand<T>(call, 1) + at + f, operand<T>(call, 2) + at + f,
                                     first, count, lists + f * band);
        }
        const T* x = operand<T>(call, 0) + image * patches.image_size() + windows.data[first];
        for (Index tile = 0, done = 0; tile < tiles; ++tile) {
          const Index width = (vectors.size - done) / (tiles - tile);
          with_constant<kTileVectors>(width, [&](auto constant) {
            for (Index f = 0; f < owned; ++f) {
              add_patches<constant>(x, vectors.data + done, lists + f * band,
                                    lists + f * band + counts[f],
                                    sums + f * pitch + done * kLanes<T>);
            }
          });
          done += width;
        }
      }
    }
    write_kernel(call, sums, own, swapped, adds);
  }

  PYNET_INLINE Index list_nonzero_gradients(const T* gradients, const T* argmax_indices,
                                            Index first, Index count, Entry* list) const {
    const Index *starts = windows.data + first, *within = cells.data, stride = patches.filters,
                origin = starts[0];
    Index length = 0;
    for (Index i = 0; i < count; ++i, gradients += stride, argmax_indices += stride) {
      list[length] = {
          static_cast<std::int32_t>(starts[i] - origin + within[static_cast<int>(*argmax_indices)]),
          *gradients};
      length += *gradients != 0;
    }
    return length;
  }

  // The sums are [filter, run, padded element], and the kernel is [run, element, filter].
  void write_kernel(const Call& call, const T* sums, Range own, T* swapped, bool adds) const {
    const Index padded_run = pitch / patches.runs.size;
    for (Index f = own.begin; f < own.end; f += kLanes<T>) {
      const Index count = min(kLanes<T>, own.end - f);
      transpose(sums + (f - own.begin) * pitch, pitch, swapped, kLanes<T>, count, pitch);
      T* target = operand<T>(call, 3) + f;
      for (Index run = 0; run < patches.runs.size; ++run) {
        for (Index k = 0; k < patches.run_length; ++k, target += patches.filters) {
          const Vector<T> value = load(swapped + (run * padded_run + k) * kLanes<T>);
          store(target, adds ? value + load(target) : value, count);
        }
      }
    }
  }
};

}  // namespace

PYNET_KERNEL(sparse_kernel_gradient, make_for_floats<SparseKernelGradient>)

}  // namespace pynet::PYNET_ISA
