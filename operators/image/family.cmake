set(needs fill)  # For the noise of the stylizer.
set(kernels pool)
