set(needs elementwise embedding fill fused_rowwise reduce)
