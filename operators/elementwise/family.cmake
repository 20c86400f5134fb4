set(needs shape)  # For writing out broadcast inputs.
