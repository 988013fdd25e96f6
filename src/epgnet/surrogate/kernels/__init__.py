"""The compiled network: `cpu` kernels with their `runner`, and the `cuda` kernel with its `launch`."""
