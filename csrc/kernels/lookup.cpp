// Kernels that touch only some rows of a table: those that indices or a sparse matrix name.
#include "kernels/epilogue.h"
#include "kernels/feeds.h"
#include "kernels/row_sums.h"

namespace pynet::PYNET_ISA {

Kernel* make_elementwise(Type type, const Parameters& parameters);

namespace {

// A table of `entries` rows of `width` elements. Operand 1 holds float64 indices into it, so that
// one check serves whatever type they came in; or, if there is a `feed`, its columns are those.
template <class T>
struct Lookup : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size count = size(parameters, "count");  // of indices, or of the feed's rows
  const Index entries = integer(parameters, "entries");
  const Index width = integer(parameters, "width");
  const Index feed = integer(parameters, "feed");
  const Index tag = integer(parameters, "tag");

  // Calls visit(i, table row, factor) for each index i, or each entry of the feed's row i.
  template <class Visit>
  PYNET_INLINE void for_table_rows(const Call& call, Range range, Visit visit) const {
    if (feed < 0) return for_indices(call, range, visit);
    for (Index i = range.begin; i < range.end; ++i) {
      SparseRows<T>(call, feed, tag)
          .for_runs(i, [&](const Index* columns, const T* values, Index n) {
            for (Index k = 0; k < n; ++k) visit(i, columns[k], values[k]);
          });
    }
  }

  template <class Visit>
  PYNET_INLINE void for_indices(const Call& call, Range range, Visit visit) const {
    const double* const indices = operand<double>(call, 1);
    const Index limit = entries;
    for (Index i = range.begin; i < range.end; ++i) {
      if (is_index(indices[i], limit)) {
        visit(i, static_cast<Index>(indices[i]), T{1});
      } else {
        report_fault(call, tag, i / count.factor, indices[i]);
      }
    }
  }

  // How many times `for_table_rows` can visit, for the whole call.
  Index visits(const Call& call) const {
    const Index total = resolve(count, call);
    Index stored = 0;
    for (Index i = 0; i < total && feed >= 0; ++i) {
      const Range own = SparseRows<T>(call, feed, tag).entries(i);
      stored += own.end - own.begin;
    }
    return feed < 0 ? total : stored;
  }

  PYNET_INLINE void prefetch_row(const T* table_row) const {
    for (Index j = 0; j < min(width, 64); j += kSlack / sizeof(T))
      __builtin_prefetch(table_row + j);
  }
};

// y[i, :] = table[indices[i], :]
template <class T>
struct Take : Lookup<T> {
  using Lookup<T>::Lookup;
  static constexpr Index kRowsAhead = 16;  // in a large table each is a cache miss

  void run(const Call& call) const override {
    const Index width = this->width;
    const T* table = operand<T>(call, 0);
    T* result = operand<T>(call, 2);
    const Range own = thread_range(resolve(this->count, call), call.thread);
    if (width == 1) {
      return this->for_table_rows(
          call, own, [=](Index i, Index table_row, T) { result[i] = table[table_row]; });
    }
    this->for_table_rows(call, own, [&](Index i, Index table_row, T) {
      const double later = operand<double>(call, 1)[min(i + kRowsAhead, own.end - 1)];
      if (later >= 0 && later < this->entries)
        this->prefetch_row(table + static_cast<Index>(later) * width);
      copy(result + i * width, table + table_row * width, width);
    });
  }
};

// y[i, column] = the sparse feed's entry, and zero where it has none
template <class T>
struct Densify : Lookup<T> {
  using Lookup<T>::Lookup;

  void run(const Call& call) const override {
    const Range rows = thread_range(resolve(this->count, call), call.thread);
    T* result = operand<T>(call, 1);
    fill(result + rows.begin * this->entries, T{0}, (rows.end - rows.begin) * this->entries);
    this->for_table_rows(call, rows, [&](Index i, Index column, T value) {
      result[i * this->entries + column] += value;
    });
  }
};

// y[i, :] = bias + Σ_column feed[i, column] × table[column, :]
template <class T>
struct SparseProduct : Lookup<T> {
  using Lookup<T>::Lookup;
  const Epilogue epilogue{this->parameters};

  void run(const Call& call) const override {
    const Index width = this->width;
    const T* table = operand<T>(call, 1);
    const SparseRows<T> sparse(call, this->feed, this->tag);
    const Range rows = thread_range(resolve(this->count, call), call.thread);
    for (Index row = rows.begin; row < rows.end; ++row) {
      Product<T> target;
      epilogue.attach(target, call, row * width, 0);
      target.bias ? copy(target.c, target.bias, width) : fill(target.c, T{0}, width);
      sparse.for_runs(row, [&](const Index* columns, const T* values, Index count) {
        for (Index k = 0; k < count; ++k) this->prefetch_row(table + columns[k] * width);
        for (Index j = 0; j < width; j += kPanelColumns<T>) {
          with_constant<kPanelVectors>(divide_up(width - j, kLanes<T>), [&](auto vectors) {
            add_products<vectors>(target.c + j, table + j, columns, values, count, width - j);
          });
        }
      });
      for (Index j = 0; j < width && (target.relu || target.relu_mask); j += kLanes<T>) {
        const Vector<T> sum = load(target.c + j);
        store(target.c + j,
              target.relu                      ? relu(sum)
              : load(target.relu_mask + j) > 0 ? sum
                                               : Vector<T>{},
              width - j);
      }
    }
  }

  template <int Vectors>
  PYNET_INLINE void add_products(T* result, const T* table, const Index* columns, const T* values,
                                 Index count, Index room) const {
    Vector<T> sums[Vectors] = {};
    for (Index k = 0; k < count; ++k) {
      const T* table_row = table + columns[k] * this->width;
      PYNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[v] = multiply_add(splat(values[k]), load(table_row + v * kLanes<T>), sums[v]);
      }
    }
    PYNET_UNROLL for (int v = 0; v < Vectors; ++v) {
      T* const target = result + v * kLanes<T>;
      store(target, load(target) + sums[v], room - v * kLanes<T>);
    }
  }
};

// table[table_row, :] += factor × values[i, :], from zeros. Threads own table rows.
template <class T>
struct ScatterAdd : Lookup<T> {
  using Lookup<T>::Lookup;

  void run(const Call& call) const override {
    const Index width = this->width;
    const Range own = thread_range(this->entries, call.thread);
    T* const result = operand<T>(call, 2) + own.begin * width;
    fill(result, T{0}, (own.end - own.begin) * width);
    RowSums<T> sums(own.end - own.begin, width, this->visits(call));
    std::byte* const memory = reserve(call, sums.bytes());
    if (!memory) return;
    sums.start(result, memory);
    this->for_table_rows(call, {0, resolve(this->count, call)},
                         [&](Index i, Index table_row, T factor) {
                           if (table_row < own.begin || table_row >= own.end) return;
                           sums.add(table_row - own.begin, operand<T>(call, 0) + i * width, factor);
                         });
    sums.finish();
  }
};

// An optimizer's elementwise program, on only the table rows that have a gradient.
//
// Operands 0 and 1 are those of the ScatterAdd that would make the gradient; the tables follow, and
// then the program's other inputs. A row that would become non-finite is reported and left as is.
template <class T>
struct UpdateTableRows : Lookup<T> {
  const Index tables = integer(this->parameters, "tables");
  const Table roles =
      table(this->parameters, "roles");  // our operand for each of the program's; 0 is the gradient
  const Index diverged_tag = integer(this->parameters, "diverged_tag");
  const Kernel* const program = make_elementwise(Type::float32, this->parameters);
  const Index block = max(1024 / max(this->width, 1), 1);  // table rows at a time
  const Index block_bytes = (divide_up(block * this->width * sizeof(T), kSlack) + 1) * kSlack;
  const Index program_bytes = divide_up(program->scratch_bytes, kSlack) * kSlack;

  explicit UpdateTableRows(const Parameters& given) : Lookup<T>(given) {
    this->scratch_bytes = program_bytes + tables * block_bytes + roles.size * sizeof(void*);
  }
  ~UpdateTableRows() override { delete program; }

  void run(const Call& call) const override {
    const Index width = this->width, count = resolve(this->count, call);
    const Index visits = this->visits(call), most = min(visits, this->entries);
    RowSums<T> sums(most, width, visits);
    const int bits = 65 - __builtin_clzll(most | 1);  // a hash table at most half full
    const Index buckets = Index{1} << bits;
    std::byte* memory =
        reserve(call, sums.bytes() + (buckets + most) * sizeof(Index) + most * width * sizeof(T));
    if (!memory) return;
    auto* const slots = reinterpret_cast<Index*>(memory + sums.bytes());
    Index* const table_rows = slots + buckets;
    T* const gradients = reinterpret_cast<T*>(table_rows + most);

    sums.start(gradients, memory);
    Index found = 0;
    fill<Index>(slots, -1, buckets);
    this->for_table_rows(call, {0, count}, [&](Index i, Index table_row, T factor) {
      const std::uint64_t hash = table_row * 0x9e3779b97f4a7c15;
      if (call.thread.count > 1 && table_row / 16 % call.thread.count != call.thread.index) return;
      Index bucket = hash >> (64 - bits);
      while (slots[bucket] >= 0 && table_rows[slots[bucket]] != table_row)
        bucket = (bucket + 1) & (buckets - 1);
      if (slots[bucket] < 0) {
        if (found == most) return;  // only if the caller changes the matrix while it is in use
        table_rows[slots[bucket] = found++] = table_row;
        fill(gradients + slots[bucket] * width, T{0}, width);
        for (Index t = 0; t < tables; ++t)
          this->prefetch_row(operand<T>(call, 2 + t) + table_row * width);
      }
      sums.add(slots[bucket], operand<T>(call, 0) + i * width, factor);
    });
    sums.finish();
    for (Index first = 0; first < found; first += block) {
      update(call, table_rows + first, gradients + first * width, min(block, found - first));
    }
  }

  void update(const Call& call, const Index* table_rows, T* gradients, Index count) const {
    const Index width = this->width;
    const auto copy_of = [&](Index t) {
      return reinterpret_cast<T*>(call.scratch + program_bytes + t * block_bytes);
    };
    auto** operands = reinterpret_cast<std::byte**>(copy_of(tables));
    for (Index i = 0; i < roles.size; ++i) {
      const Index role = roles.data[i];
      T* const start = role == 0           ? gradients
                       : role < 2 + tables ? copy_of(role - 2)
                                           : operand<T>(call, role);
      operands[i] = reinterpret_cast<std::byte*>(start);
    }
    for (Index t = 0; t < tables; ++t) {
      const T* table = operand<T>(call, 2 + t);
      for (Index i = 0; i < count; ++i)
        copy(copy_of(t) + i * width, table + table_rows[i] * width, width);
    }
    Call inner = call;
    inner.operands = operands;
    inner.units[static_cast<int>(Unit::slice)] = count;
    inner.thread = kSingleThread;
    inner.is_last = false;
    program->run(inner);
    for (Index t = 0; t < tables; ++t) {
      const Index bad = find_non_finite(copy_of(t), count * width);
      if (bad < count * width) return report_fault(call, diverged_tag, 0, copy_of(t)[bad]);
    }
    for (Index t = 0; t < tables; ++t) {
      T* table = operand<T>(call, 2 + t);
      for (Index i = 0; i < count; ++i)
        copy(table + table_rows[i] * width, copy_of(t) + i * width, width);
    }
  }
};

}  // namespace

PYNET_KERNEL(take, make_for_all_types<Take>)
PYNET_KERNEL(densify, make_for_all_types<Densify>)
PYNET_KERNEL(sparse_product, make_for_floats<SparseProduct>)
PYNET_KERNEL(scatter_add, make_for_all_types<ScatterAdd>)
PYNET_KERNEL(update_table_rows, make_for_floats<UpdateTableRows>)

}  // namespace pynet::PYNET_ISA
