# What the per-sample loop needs from the C compiler.

cdef extern from * nogil:
    """
    #define pynet_fetch_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED)
    """
    long long fetch_add "pynet_fetch_add"(long long* counter, long long amount)
    void prefetch "__builtin_prefetch"(const void* address)
