"""A regression's response and matrices, from a formula or from arrays."""
