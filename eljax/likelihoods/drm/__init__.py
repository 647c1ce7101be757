"""Likelihoods under the density ratio model."""
