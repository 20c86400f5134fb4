set(needs fill)  # For the noise of the stylizer.
