"""What every layer shares: statuses, errors, pytrees, compilation and users' functions."""
