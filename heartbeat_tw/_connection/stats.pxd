cimport cython

cdef tuple BOUNDS


@cython.final
cdef class Counters:
    cdef public long long watched, pings, aborts
    cdef readonly dict drops
    cdef list _buckets
    cdef double _total

    @cython.locals(index=int)
    cpdef roundTrip(self, double seconds)
