// Operations that need intrinsics, for AVX2. Included by simd/vector.h.
inline constexpr int kRegisters = 16;

PYNET_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
PYNET_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return _mm256_fmadd_pd(a, b, c);
}
PYNET_INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
PYNET_INLINE Doubles square_root(Doubles x) { return _mm256_sqrt_pd(x); }

// Stores the first `words` 32-bit lanes. The masked store is slow on AMD processors.
PYNET_INLINE void store_words(void* to, Floats value, int words) {
  auto* next = static_cast<float*>(to);
  if (words == 8) return _mm256_storeu_ps(next, value);
  __m128 rest = _mm256_castps256_ps128(value);
  if (words & 4) {
    _mm_storeu_ps(next, rest);
    rest = _mm256_extractf128_ps(value, 1);
    next += 4;
  }
  if (words & 2) {
    __builtin_memcpy(next, &rest, 8);
    rest = _mm_movehl_ps(rest, rest);
    next += 2;
  }
  if (words & 1) __builtin_memcpy(next, &rest, 4);
}

// A bit for each lane in which they differ.
PYNET_INLINE unsigned differences(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_NEQ_UQ));
}
