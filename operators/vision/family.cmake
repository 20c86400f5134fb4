set(needs conv elementwise embedding matmul)
