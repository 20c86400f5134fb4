# The operators that quantized models are made of.
set(needs clamp embedding fused_rowwise int8 quantize sequence shape)
