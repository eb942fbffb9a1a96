// Attention and its gradient, a tile of scores at a time, so that no matrix of them is ever stored.
//
// Tensors are [row, step, head, width]. A tile is [key, query]: with a query in each lane, softmax
// never crosses lanes, and the narrowest head fills its vectors.
#include "kernels/factors.h"
#include "kernels/fold.h"

namespace pynet::PYNET_ISA {
namespace {

constexpr Index kMostKeys = 96;      // in a tile: a multiple of every product's tile height
constexpr Index kNoiseSteps = 4096;  // see pynet/ops/attention.py

// Unlike Maximum it passes over NaN, which the scores' exponentials bring back.
struct Larger : Maximum {
  template <class V>
  PYNET_INLINE V operator()(V a, V b) const {
    return a < b ? b : a;
  }
};

PYNET_INLINE Index length(Range range) { return range.end - range.begin; }
PYNET_INLINE bool owns(ThreadIndex thread, Index block) {
  return block % thread.count == thread.index;
}

template <class T>
struct AttentionFamily : ConfiguredKernel {
  static constexpr int lanes = kLanes<T>;
  static constexpr Index kQueries = 256 / sizeof(T);  // in a tile, and the stride of all like it
  static constexpr T kClosed = Maximum::kIdentity<T>;

  const Size rows = size(parameters, "rows");
  const Index queries = integer(parameters, "queries"), keys = integer(parameters, "keys");
  const Index heads = integer(parameters, "heads"), groups = integer(parameters, "groups");
  const Index key_width = integer(parameters, "key_width");
  const Index value_width = integer(parameters, "value_width");
  const bool is_causal = integer(parameters, "causal");
  const Table bias_strides = table(parameters, "bias_strides");  // row, head, query; or none
  const Index dropped = integer(parameters, "dropped");

  const Index inputs = 3 + (bias_strides.size > 0) + 2 * (dropped > 0);
  const T kept_scale = T(kNoiseSteps) / (kNoiseSteps - dropped);
  const Index widest = divide_up(max(key_width, value_width), lanes) * lanes;
  const Index block_keys = max(divide_up(keys, max(divide_up(keys, kMostKeys), 1)), 1);
  const Panels<T> query_blocks{queries, kQueries / lanes};

  // Scratch memory is this many equal pieces, each of which holds any tile.
  AttentionFamily(const Parameters& given, Index pieces) : ConfiguredKernel(given) {
    scratch_bytes = pieces * piece_size() * sizeof(T);
  }
  Index piece_size() const { return kMostKeys * max(widest, kQueries) + 5 * kSlack / sizeof(T); }
  T* piece(const Call& call, Index number) const {
    return reinterpret_cast<T*>(call.scratch) + number * piece_size();
  }

  // One head of one row.
  struct Head {
    const AttentionFamily& self;
    const Call& call;
    Index row, number;

    // An operand from some step on, as [step, width].
    Panel<T> of_queries(Index index, Index width, Index step) const {
      const Index at = ((row * self.queries + step) * self.heads + number) * width;
      return {operand<T>(call, index) + at, self.heads * width, 1};
    }
    Panel<T> of_keys(Index index, Index width, Index step) const {
      const Index group = number / (self.heads / self.groups);
      const Index at = ((row * self.keys + step) * self.groups + group) * width;
      return {operand<T>(call, index) + at, self.groups * width, 1};
    }
    // An operand of shape [row, head, 2, query].
    T* pairs(Index index, Index step) const {
      return operand<T>(call, index) + (row * self.heads + number) * 2 * self.queries + step;
    }
  };

  static T* writable(Panel<T> panel) { return const_cast<T*>(panel.data); }

  // c[i, query] = Σ_k a[i, k] × b[k, query]. Lanes past the last query hold anything.
  static PYNET_INLINE Product<T> across(Panel<T> a, Index height, Index depth, const T* b, T* c,
                                        Range own) {
    return {.rows = height,
            .columns = divide_up(length(own), lanes) * lanes,
            .depth = depth,
            .a = a.data,
            .a_rows = {a.depth_stride},
            .a_stride = a.column_stride,
            .b = b,
            .b_stride = kQueries,
            .c = c,
            .c_rows = {kQueries}};
  }

  // sums[i, query] += Σ_key x[key, i] × tile[key, query]
  static void add_weighted(Panel<T> x, Index width, const T* tile, T* sums, Range own, Range seen,
                           T* spare) {
    // The product reads down the columns of x, whose rows would crowd into a few cache sets.
    if (x.depth_stride > width && length(own) > lanes) x = x.pack(spare, length(seen), width);
    Product<T> product = across(x.transposed(), width, length(seen), tile, sums, own);
    product.add = true;
    multiply(product);
  }

  // Calls visit(its keys) for each tile that these queries see, once `tile` holds its scores.
  template <class Visit>
  PYNET_INLINE void for_tiles(const Head& head, Range own, const T* query, T* tile,
                              ThreadIndex thread, Visit visit) const {
    const Index end = is_causal ? min(keys, own.end) : keys;
    for (Index block = thread.index; block * block_keys < end; block += thread.count) {
      const Range seen{block * block_keys, min((block + 1) * block_keys, end)};
      Product<T> scores =
          across(head.of_keys(1, key_width, seen.begin), length(seen), key_width, query, tile, own);
      if (bias_strides.size > 0 && !start_from_bias(head, own, seen, scores)) continue;
      multiply(scores);
      if (is_causal) close_future(own, seen, tile);
      visit(seen);
    }
  }

  // Returns false if the bias closes the whole tile.
  bool start_from_bias(const Head& head, Range own, Range seen, Product<T>& scores) const {
    const Index* const strides = bias_strides.data;
    const T* const bias = operand<T>(head.call, 3) + head.row * strides[0] +
                          head.number * strides[1] + own.begin * strides[2] + seen.begin;
    bool is_open = false;
    for (Index i = 0; i < (strides[2] ? length(own) : 1) && !is_open; ++i) {
      is_open = fold_contiguous<Maximum>(bias + i * strides[2], length(seen)) != kClosed;
    }
    if (!is_open) return false;
    scores.resume = true;
    if (strides[2]) {
      transpose(bias, strides[2], scores.c, kQueries, length(own), length(seen));
    } else {
      for (Index k = 0; k < length(seen); ++k) fill(scores.c + k * kQueries, bias[k], kQueries);
    }
    return true;
  }

  static void close_future(Range own, Range seen, T* tile) {
    for (Index key = max(seen.begin, own.begin + 1); key < seen.end; ++key) {
      T* const scores = tile + (key - seen.begin) * kQueries;
      for (Index i = 0; i < key - own.begin; i += lanes) {
        const auto is_early = lane_numbers<T>() < static_cast<T>(key - own.begin - i);
        store(scores + i, is_early ? splat(kClosed) : load(scores + i));
      }
    }
  }

  // Calls visit(keep), where keep(key, x) is x in those lanes, from `query` on, that dropout
  // spares.
  template <class Visit>
  PYNET_INLINE void with_dropout(const Head& head, Index query, Visit visit) const {
    if (dropped == 0) return visit([](Index, Vector<T> x) { return x; });
    using Whole = decltype(Vector<T>{} < Vector<T>{});
    const T* const of_queries = head.pairs(inputs - 2, query);
    const T* const of_keys =
        operand<T>(head.call, inputs - 1) + (head.row * heads + head.number) * keys;
    const Vector<T> factor = load(of_queries), offset = load(of_queries + queries);
    const Whole least = __builtin_convertvector(splat(static_cast<T>(dropped)), Whole);
    visit([=](Index key, Vector<T> x) {
      const Vector<T> noise = multiply_add(factor, splat(of_keys[key]), offset);
      return (__builtin_convertvector(noise, Whole) & (kNoiseSteps - 1)) < least ? Vector<T>{} : x;
    });
  }
};

// query, key, value, [bias], [noise of queries, of keys] → output, [statistics]
template <class T>
struct Attention : AttentionFamily<T> {
  using Family = AttentionFamily<T>;
  using Family::kClosed, Family::kQueries, Family::lanes, Family::key_width, Family::value_width;
  using typename Family::Head;

  explicit Attention(const Parameters& given) : Family(given, 4) {}
  const bool keeps_statistics = integer(this->parameters, "statistics");

  void run(const Call& call) const override {
    const Index count = resolve(this->rows, call) * this->heads;
    // With many heads each thread takes whole ones; with few, all take turns at the queries.
    const bool whole = count % call.thread.count == 0 || count >= 8 * call.thread.count;
    const Range own = thread_range(count, whole ? call.thread : kSingleThread);
    for (Index i = own.begin; i < own.end; ++i) {
      for (Index block = 0; block < this->query_blocks.count; ++block) {
        if (whole || owns(call.thread, i + block))
          attend({*this, call, i / this->heads, i % this->heads}, this->query_blocks[block]);
      }
    }
  }

  void attend(const Head& head, Range own) const {
    const Call& call = head.call;
    T *const query = this->piece(call, 0), *const tile = this->piece(call, 1);
    T* const sums = this->piece(call, 2);
    const Index count = length(own), vectors = divide_up(count, lanes);
    head.of_queries(0, key_width, own.begin)
        .transposed()
        .copy_to(query, kQueries, key_width, count);
    const auto scale_sums = [&](Index v, auto scale) {
      T* sum = sums + v * lanes;
      for (Index i = 0; i < value_width; ++i, sum += kQueries) store(sum, scale(load(sum)));
    };
    // Each exponential is taken of a score less the peak so far, which is 0 until one is open.
    Vector<T> peaks[kQueries / lanes], totals[kQueries / lanes]{};
    const auto or_zero = [](Vector<T> peak) { return peak == kClosed ? Vector<T>{} : peak; };
    for (Index v = 0; v < vectors; ++v) {
      peaks[v] = splat(kClosed);
      scale_sums(v, [](Vector<T>) { return Vector<T>{}; });
    }

    this->for_tiles(head, own, query, tile, kSingleThread, [&](Range seen) {
      for (Index v = 0; v < vectors; ++v) {
        T* score = tile + v * lanes;
        const Vector<T> before = peaks[v];
        peaks[v] = Larger{}(before, fold_vectors<Larger>(score, length(seen), kQueries));
        const Vector<T> peak = or_zero(peaks[v]), fading = exp_of_negative(before - peak);
        Vector<T> total{};
        this->with_dropout(head, own.begin + v * lanes, [&](auto keep) {
#pragma GCC unroll 4
          for (Index key = seen.begin; key < seen.end; ++key, score += kQueries) {
            const Vector<T> weight = exp_of_negative(load(score) - peak);
            total += weight;
            store(score, keep(key, weight));
          }
        });
        totals[v] = multiply_add(totals[v], fading, total);
        if (seen.begin > 0) scale_sums(v, [&](Vector<T> sum) { return sum * fading; });
      }
      Family::add_weighted(head.of_keys(2, value_width, seen.begin), value_width, tile, sums, own,
                           seen, this->piece(call, 3));
    });

    for (Index v = 0; v < vectors; ++v) {
      const Vector<T> share = totals[v] == 0 ? Vector<T>{} : 1 / totals[v];
      const Vector<T> scale = share * this->kept_scale;
      scale_sums(v, [&](Vector<T> sum) { return sum * scale; });
      if (!keeps_statistics) continue;
      T* const statistics = head.pairs(this->inputs + 1, own.begin + v * lanes);
      store(statistics, or_zero(peaks[v]), count - v * lanes);
      store(statistics + this->queries, share, count - v * lanes);
    }
    const Panel<T> output = head.of_queries(this->inputs, value_width, own.begin);
    transpose(sums, kQueries, Family::writable(output), output.depth_stride, value_width, count);
  }
};

// the same inputs, output, statistics, upstream → the gradients of query, key and value
template <class T>
struct AttentionGradient : AttentionFamily<T> {
  using Family = AttentionFamily<T>;
  using Family::inputs, Family::kQueries, Family::lanes, Family::key_width, Family::value_width;
  using typename Family::Head;

  explicit AttentionGradient(const Parameters& given) : Family(given, 8) {}

  void run(const Call& call) const override {
    const Index count = resolve(this->rows, call) * this->groups, threads = call.thread.count;
    // Threads that share a group go over its tiles twice, in 7 products for 5: first for their own
    // queries, then for their own keys. Each sum keeps its order.
    const bool whole = 5 * divide_up(count, threads) * threads <= 7 * count;
    const Range own = thread_range(count, whole ? call.thread : kSingleThread);
    const Index members = this->heads / this->groups;
    for (Index i = own.begin * members; i < own.end * members; ++i) {
      const Head head{*this, call, i / this->heads, i % this->heads};
      if (i % members == 0) clear_keys(head, whole ? kSingleThread : call.thread);
      for (Index block = 0; block < this->query_blocks.count; ++block) {
        const Range queries = this->query_blocks[block];
        if (whole || owns(call.thread, i + block)) add(head, queries, true, whole, kSingleThread);
        if (!whole) add(head, queries, false, true, call.thread);
      }
    }
  }

  void clear_keys(const Head& head, ThreadIndex thread) const {
    const Panel<T> of_key = head.of_keys(inputs + 4, key_width, 0);
    const Panel<T> of_value = head.of_keys(inputs + 5, value_width, 0);
    const Index size = this->block_keys;
    for (Index first = thread.index * size; first < this->keys; first += thread.count * size) {
      for (Index key = first; key < min(first + size, this->keys); ++key) {
        fill(Family::writable(of_key.at(key, 0)), T{0}, key_width);
        fill(Family::writable(of_value.at(key, 0)), T{0}, value_width);
      }
    }
  }

  // sums[key, i] += Σ_query tile[key, query] × x[query, i]
  static void add_to_keys(const T* tile, Panel<T> x, Index width, Panel<T> sums, Range own,
                          Range seen) {
    multiply(Product<T>{.rows = length(seen),
                        .columns = width,
                        .depth = length(own),
                        .a = tile,
                        .a_rows = {kQueries},
                        .b = x.data,
                        .b_stride = x.depth_stride,
                        .c = Family::writable(sums),
                        .c_rows = {sums.depth_stride},
                        .add = true});
  }

  // Takes some queries through the tiles of a thread's keys.
  void add(const Head& head, Range own, bool for_queries, bool for_keys, ThreadIndex thread) const {
    const Call& call = head.call;
    T *const query = this->piece(call, 0), *const upstream = this->piece(call, 1);
    T *const weights = this->piece(call, 2), *const slopes = this->piece(call, 3);
    T* const sums = this->piece(call, 4);
    const Index count = length(own), vectors = divide_up(count, lanes);
    const Panel<T> query_rows =
        head.of_queries(0, key_width, own.begin).pack(this->piece(call, 5), count, key_width);
    const Panel<T> upstream_rows = head.of_queries(inputs + 2, value_width, own.begin)
                                       .pack(this->piece(call, 6), count, value_width);
    query_rows.transposed().copy_to(query, kQueries, key_width, count);
    upstream_rows.transposed().copy_to(upstream, kQueries, value_width, count);

    // Softmax's gradient subtracts the weighted mean of the weights' own, upstream · output.
    Vector<T> means[kQueries / lanes]{};
    const Panel<T> output = head.of_queries(inputs, value_width, own.begin);
    output.transposed().copy_to(sums, kQueries, value_width, count);
    for (Index i = 0; i < value_width * kQueries; i += kQueries) {
      for (Index v = 0; v < vectors; ++v) {
        means[v] =
            multiply_add(load(sums + i + v * lanes), load(upstream + i + v * lanes), means[v]);
      }
    }
    fill(sums, T{0}, key_width * kQueries);

    this->for_tiles(head, own, query, weights, thread, [&](Range seen) {
      const Panel<T> values = head.of_keys(2, value_width, seen.begin);
      multiply(Family::across(values, length(seen), value_width, upstream, slopes, own));
      for (Index v = 0; v < vectors; ++v) {
        const T* const statistics = head.pairs(inputs + 1, own.begin + v * lanes);
        const Vector<T> peak = load(statistics);
        const Vector<T> share = load(statistics + this->queries) * this->kept_scale;
        const Vector<T> mean = means[v] / this->kept_scale;
        this->with_dropout(head, own.begin + v * lanes, [&](auto keep) {
          Index at = v * lanes;
#pragma GCC unroll 4
          for (Index key = seen.begin; key < seen.end; ++key, at += kQueries) {
            const Vector<T> weight = exp_of_negative(load(weights + at) - peak) * share;
            store(weights + at, keep(key, weight));
            store(slopes + at, weight * (keep(key, load(slopes + at)) - mean));
          }
        });
      }
      if (for_queries) {
        Family::add_weighted(head.of_keys(1, key_width, seen.begin), key_width, slopes, sums, own,
                             seen, this->piece(call, 7));
      }
      if (for_keys) {
        add_to_keys(slopes, query_rows, key_width, head.of_keys(inputs + 4, key_width, seen.begin),
                    own, seen);
        add_to_keys(weights, upstream_rows, value_width,
                    head.of_keys(inputs + 5, value_width, seen.begin), own, seen);
      }
    });
    if (!for_queries) return;
    const Panel<T> of_query = head.of_queries(inputs + 3, key_width, own.begin);
    transpose(sums, kQueries, Family::writable(of_query), of_query.depth_stride, key_width, count);
  }
};

}  // namespace

PYNET_KERNEL(attention, make_for_floats<Attention>)
PYNET_KERNEL(attention_gradient, make_for_floats<AttentionGradient>)

}  // namespace pynet::PYNET_ISA
