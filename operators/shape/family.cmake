set(kernels copy)
