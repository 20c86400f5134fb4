set(kernels gemm)
