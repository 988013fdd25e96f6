"""The compiled search behind `epgnet.fitting.matching`.

`index` holds the memory layout of the atoms. `cpu` and `cuda` search it, and `launch` runs the CUDA kernels.
"""
