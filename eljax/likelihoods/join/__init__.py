"""Likelihoods of independent samples, side by side."""
