# What `math` means in a module that cimports this under that name. As in Python, ceil gives an
# integer, so its argument has to be in range.
cdef extern from "math.h":
    long long ceil(double)
