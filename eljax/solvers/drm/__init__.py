"""The density ratio model's dual."""
