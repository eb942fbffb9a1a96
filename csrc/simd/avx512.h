// Operations that need intrinsics, for AVX-512. Included by simd/vector.h.
inline constexpr int kRegisters = 32;

PYNET_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
PYNET_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return _mm512_fmadd_pd(a, b, c);
}
PYNET_INLINE Floats square_root(Floats x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
PYNET_INLINE Doubles square_root(Doubles x) { return _mm512_maskz_sqrt_pd(0xff, x); }

// Stores the first `words` 32-bit lanes.
PYNET_INLINE void store_words(void* to, Floats value, int words) {
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << words) - 1), value);
}

// A bit for each lane in which they differ.
PYNET_INLINE unsigned differences(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ);
}
