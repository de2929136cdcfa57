from cpython cimport time


cdef class Timeline:
    cdef object _read

    cdef double monotonic(self)


cdef class SystemTimeline(Timeline):
    cdef double monotonic(self)
