set(needs elementwise embedding reduce)
