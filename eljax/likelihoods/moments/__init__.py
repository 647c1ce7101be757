"""The likelihood of estimating equations on independent units."""
