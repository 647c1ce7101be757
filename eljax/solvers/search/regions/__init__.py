"""The searches for a confidence region."""
