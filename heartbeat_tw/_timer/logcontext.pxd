cdef object _tracker, _ILogContext
