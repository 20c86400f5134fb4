set(needs clamp pad)  # For the fusion of their operators with the quantizers.
