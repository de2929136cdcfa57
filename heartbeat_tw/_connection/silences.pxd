cimport cython

from heartbeat_tw._connection.taps cimport Taps

cdef double inf
cdef object READER, WRITER, ALL, CONNECTING, OPEN


cdef class Silences(Taps):
    cdef readonly object timer
    cdef int _pauses
    cdef bint _readingPaused
    cdef double _pausedAt
    cdef dict _silences
    cdef object _outflow

    cdef _clear(self)
    cdef _reschedule(self)
    cdef double _activity(self, kind)
    cdef _silence(self, kind)
    cdef _record(self, kind, silence)
    @cython.locals(since=double, allowed=double, due=double)
    cdef double _dueAt(self, kind, double limit, double now)
    cdef tuple _excusable(self)
    cdef _excuse(self, double began, double ended)
    cdef _excusePause(self)
    cdef _paused(self)
    cdef _inspect(self)
    cdef bint _sampleOutflow(self)
