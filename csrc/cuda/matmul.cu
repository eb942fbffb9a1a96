// Dense layers and their gradients: c[m, i, j] = Σ_k a[m, i, k] × b[m, k, j], with any strides.
#include "cuda/product.h"
#include "kernels/batch_broadcast.h"

namespace pynet::cuda {
namespace {

template <class T>
struct Matrices {
  static Matrices of(const T* data, Table batch, Table strides) {
    return {data, BatchBroadcast(batch), strides.data[0], strides.data[1], strides.data[2]};
  }
  PYNET_DEVICE T operator()(Index matrix, Index i, Index j) const {
    return data[batch.index(matrix) * matrix_stride + i * row_stride + j * column_stride];
  }

  const T* data;
  BatchBroadcast batch;
  Index matrix_stride, row_stride, column_stride;
};

template <class T>
struct Dense {
  PYNET_DEVICE void finish(Index matrix, Index row, Index column, T sum) const {
    epilogue.write((matrix * shape.rows + row) * shape.columns + column, column, sum);
  }

  Shape shape;
  Matrices<T> a, b;
  Epilogue<T> epilogue;
};

template <class T>
void matmul(const Site& site) {
  const Shape shape{site.count("matrices"), site.count("rows"), site.integer("columns"),
                    site.count("depth")};
  multiply<T>(
      site,
      Dense<T>{shape,
               Matrices<T>::of(site.operand<T>(0), site.table("a_batch"), site.table("a_strides")),
               Matrices<T>::of(site.operand<T>(1), site.table("b_batch"), site.table("b_strides")),
               Epilogue<T>::of(site)});
}

}  // namespace

PYNET_FOR_FLOATS(matmul)

}  // namespace pynet::cuda
