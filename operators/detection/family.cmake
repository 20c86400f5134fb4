set(needs reduce)  # For ranking scores.
