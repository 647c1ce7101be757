"""Running a jaxpr on NumPy, which answers long before XLA has compiled it."""
