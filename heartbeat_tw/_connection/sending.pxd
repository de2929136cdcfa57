cimport cython


@cython.final
cdef class Sender:
    cdef readonly object owner, write
    cdef object _socket, _tls, _watcher, _wire

    cpdef bint isDirect(self)
    cpdef release(self)
    cpdef send(self, data)
    cpdef put(self, data)
    cdef _encrypt(self, tls, data)


@cython.final
cdef class _Below:
    cdef Sender _sender
    cdef object _transport
