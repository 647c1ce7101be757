"""Owen's dual problem for estimating equations, and the other divergences'."""
