"""Likelihoods for right-censored lifetimes."""
