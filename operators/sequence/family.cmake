set(needs embedding matmul)
