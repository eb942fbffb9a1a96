// Operations that need intrinsics, for the 128-bit sets: NEON and baseline x86-64. Included by
// simd/vector.h.
#ifdef __aarch64__
inline constexpr int kRegisters = 32;

PYNET_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
PYNET_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
PYNET_INLINE Floats square_root(Floats x) { return vsqrtq_f32(x); }
PYNET_INLINE Doubles square_root(Doubles x) { return vsqrtq_f64(x); }
PYNET_INLINE unsigned differences(Floats a, Floats b) {
  return vaddvq_u32(vbicq_u32(uint32x4_t{1, 2, 4, 8}, vceqq_f32(a, b)));
}
#else
inline constexpr int kRegisters = 16;

PYNET_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
PYNET_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return a * b + c; }
PYNET_INLINE Floats square_root(Floats x) { return _mm_sqrt_ps(x); }
PYNET_INLINE Doubles square_root(Doubles x) { return _mm_sqrt_pd(x); }
PYNET_INLINE unsigned differences(Floats a, Floats b) {
  return _mm_movemask_ps(_mm_cmpneq_ps(a, b));
}
#endif

// Stores the first `words` 32-bit lanes.
PYNET_INLINE void store_words(void* to, Floats value, int words) {
  if (words == 4) return void(__builtin_memcpy(to, &value, 16));
  if (words & 2) __builtin_memcpy(to, &value, 8);
  const float last = words & 2 ? value[2] : value[0];
  if (words & 1) __builtin_memcpy(static_cast<float*>(to) + (words & 2), &last, 4);
}
