set(needs matmul)
set(kernels pool)
