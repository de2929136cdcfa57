# What `math` means in a module that cimports this under that name. As in Python, these give
# integers, so an argument has to be in range.
cdef extern from "math.h":
    long long ceil(double)
    long long floor(double)
