"""The compiler behind `ck.fuse`. A function goes through these steps, each of which is one module:

1. `trace` runs it on stand-ins for its arrays, which record a graph of array operations.
2. `inline` decides which values are computed inside the formulas that use them.
3. `cut` groups the remaining values into kernels.
4. `buffers` gives memory to the values that pass from one kernel to another.
5. `lower` describes each kernel as a problem of one of the package's operations.
6. `program` launches those.
"""
