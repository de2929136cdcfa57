cimport cython
from cpython cimport time as systemTime


@cython.final
cdef class Packed:
    cdef readonly object func
    cdef readonly tuple args
    cdef readonly dict keywords


cdef class Owner:
    cdef public object name, monotonic
    cdef bint _systemTime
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

    cpdef double getTime(self)
    cpdef bint active(self)
    @cython.locals(ended=cython.longlong)
    cpdef cancel(self)
    @cython.locals(now=double, deadline=double)
    cpdef reset(self, secondsFromNow)
    @cython.locals(deadline=double)
    cpdef delay(self, secondsLater)
    cdef _move(self, double deadline, double now, argument)
    cdef WheelCall _asHead(self)
    cdef list _members(self)
    cdef _unlink(self)
    cdef _appendTo(self, WheelCall head)
    cdef _abandon(self)
    cdef Packed _whole(self)
