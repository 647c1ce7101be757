"""Numerical methods in pure JAX. Each returns a status and never raises on values."""
