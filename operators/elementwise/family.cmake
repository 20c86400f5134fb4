set(needs shape)
