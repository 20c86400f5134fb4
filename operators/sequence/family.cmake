set(needs embedding matmul shape)
