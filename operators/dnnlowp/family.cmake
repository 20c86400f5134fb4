set(needs conv elementwise embedding image int8 matmul quantize reduce)
