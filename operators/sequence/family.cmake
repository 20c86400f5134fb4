set(needs elementwise embedding int8 matmul reduce shape)
