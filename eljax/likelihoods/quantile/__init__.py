"""Likelihoods whose parameters are quantiles, and their exact searches."""
