set(needs matmul)
