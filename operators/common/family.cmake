set(kernels transpose)  # Most families use it.
