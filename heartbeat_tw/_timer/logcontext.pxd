cdef object _original, _tracker, _ILogContext
