cimport cython

cdef double GOLDEN, inf

@cython.locals(both=double)
cpdef double pingDue(
    double heard, double wrote, double firstPing, double lastPing, double planned, double interval,
    double now,
)
cpdef bint inStep(double planned, double interval, double now)
cpdef double spread(double interval, long long turn)
