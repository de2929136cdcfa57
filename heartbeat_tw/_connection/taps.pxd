from cpython cimport time

from heartbeat_tw._connection.sending cimport Sender

cdef object NEW, ENDED, FileDescriptor, ProtocolWrapper


cdef class Taps:
    cdef public double lastRead, lastWrite
    cdef readonly object phase, protocol, transport, wire
    cdef char _systemTime, _onSocket, _untouched, _pinging, _answering, _wrote
    cdef object _read, _write, _writeSequence, _pause, _lost, _clock, _receiver
    cdef Sender _sender
    cdef list _patches
    cdef tuple _patchedOnce

    cdef _clear(self)
    cdef _paused(self)
    cdef _end(self)
    cdef _detach(self)
    cdef double _now(self)
    cdef _patchOnce(self, owner, name, hook)
    cdef _tap(self, protocol, transport)
    cdef _tapSocket(self, wire)
    cdef _standIn(self, owner, name, tap)
    cdef _untap(self)
    cdef _remove(self, owner, tuple names)
    cdef _currentReceiver(self)
    cdef bint _disconnecting(self)
    cdef _tapHeartbeats(self)
    cdef _followUpgrade(self)
