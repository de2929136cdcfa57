cimport cython

from heartbeat_tw._connection.idle cimport IdleMonitor
from heartbeat_tw._connection.rules cimport inStep, pingDue, spread
from heartbeat_tw._connection.stats cimport Counters

cdef double inf, NEVER, SHORTEST
cdef object READER, ALL, HEARD, PINGED, OPEN, CLOSING, ENDED
cdef Counters COUNTERS


cdef class Monitor(IdleMonitor):
    cdef double _interval, _firstPingAt, _lastPingAt, _plannedPingAt, _timedPingAt
    cdef double _judgedAt, _openedAt, _answersFrom
    cdef long long _window
    cdef int _answers
    cdef char _handshaking, _pingWanted
    cdef object _sendPing, _detector, _usage, _verdict, _listening, _heardWaiters, _deadWaiters
    cdef tuple _delays

    cdef _clear(self)
    cdef _attach(self)
    @cython.locals(interval=double)
    cdef _readSettings(self)
    cdef _checkSettings(self)
    cdef _opened(self, double now)
    cdef _end(self)
    cdef _beginPings(self, double now)
    cdef double _nextPing(self, double now)
    cdef double _nextLook(self, double now)
    cdef _pingIfDue(self, double now)
    cdef _ping(self, double now)
    cpdef heartbeatReceived(self)
    cdef double _activity(self, kind)
    cdef tuple _excusable(self)
    cdef double _patience(self)
    cdef double _nextAlarm(self, double now)
    cdef _raiseAlarm(self)
    @cython.locals(quiet=double)
    cdef double _deathAt(self, double now)
    @cython.locals(due=double)
    cdef double _ask(self, double heard, double pinged)
    cdef _declareDead(self, double now)
    cdef _standingVerdict(self)
    cdef _listen(self)
    cdef _stopListening(self)
