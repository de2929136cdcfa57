# What `collector` means in a module that cimports this under that name.
cdef extern from "Python.h":
    bint isTracked "PyObject_GC_IsTracked"(object)
    void untrack "PyObject_GC_UnTrack"(object)
    void track "PyObject_GC_Track"(object)
