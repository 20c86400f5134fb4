set(needs elementwise embedding fill)
