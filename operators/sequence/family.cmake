set(needs embedding int8 matmul shape)
