"""The masses of greatest likelihood under constraints that need not be linear in them."""
