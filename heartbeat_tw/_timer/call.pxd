cimport cython
from cpython cimport time as systemTime

from heartbeat_tw._timer cimport ccollector as collector


@cython.final
cdef class Packed:
    cdef readonly object func
    cdef readonly tuple args
    cdef readonly dict keywords


cdef class Owner:
    cdef public object name, monotonic
    cdef bint _systemTime, _hidesCalls
    cdef long long _made, _ended

    cdef WheelCall _listFor(self, double deadline, double now)
    cdef _rest(self)
    cdef double _epoch(self)
    cdef _refusal(self)


@cython.final
cdef class WheelCall:
    cdef WheelCall _next, _prev
    cdef double _deadline
    cdef object _func, _args
    cdef Owner _wheel


cdef double NEVER

cdef WheelCall newList()
cdef list members(WheelCall head)
cdef append(WheelCall head, WheelCall call)
cdef void reveal(WheelCall call) noexcept
cdef abandon(WheelCall call)
cdef _unlink(WheelCall call)
cdef _move(WheelCall call, double deadline, double now, str argument)
cdef Packed _whole(WheelCall call)
