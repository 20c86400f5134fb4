set(needs fused_rowwise int8 quantize shape)  # The operators that quantized models are made of.
