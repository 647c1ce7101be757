"""Exact searches over the grids on which quantiles lie."""
