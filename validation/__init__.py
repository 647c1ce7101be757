"""Simulations that check eljax's answers. Their results are in docs/validation.md."""
