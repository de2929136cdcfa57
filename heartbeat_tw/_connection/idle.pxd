cimport cython

from heartbeat_tw._connection.silences cimport Silences
from heartbeat_tw._connection.stats cimport Counters

cdef double inf, SHORTEST
cdef object READER, WRITER, ALL, NEW, CONNECTING, OPEN, CLOSING, ENDED, _monotonic, sharedTimer
cdef object _wake
cdef dict _ended, summaries
cdef Counters COUNTERS


cdef class IdleMonitor(Silences):
    cdef double _readerTime, _writerTime, _allTime, _grace
    cdef bint _looking, _explained
    cdef object _call, _closer, _event, _reason

    cdef _clear(self)
    cdef _connect(self, protocol, transport, makeConnection)
    cdef _attach(self)
    cdef _start(self)
    @cython.locals(delay=double)
    cdef _opened(self, double now)
    @cython.locals(reader=double, writer=double, both=double, grace=double)
    cdef _readSettings(self)
    cdef _checkSettings(self)
    cdef _refreshSettings(self)
    cdef _end(self)
    @cython.locals(monitor=IdleMonitor)
    cdef IdleMonitor _remains(self)
    cdef _look(self)
    @cython.locals(delay=double)
    cdef _reschedule(self)
    cdef double _nextLook(self, double now)
    cdef _pingIfDue(self, double now)
    cdef _cancel(self)
    cdef _run(self, handler, argument)
    @cython.locals(due=double)
    cdef double _nextAlarm(self, double now)
    cdef _raiseAlarm(self)
    cdef _report(self, event)
    cdef _standingVerdict(self)
    cpdef bint usable(self)
    cdef _expectClose(self)
    cdef _beginClose(self)
    cdef _explainLoss(self)
    cdef _superviseClose(self)
    cdef _lookAtClose(self)
    cdef double _patience(self)


@cython.locals(monitor=IdleMonitor)
cpdef watch(protocol, transport, makeConnection, kind)
