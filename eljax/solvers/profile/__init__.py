"""The local solver: from one start to the nearest constrained minimum or end of an interval."""
