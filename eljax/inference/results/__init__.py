"""Tests, intervals, regions and summaries, with their tables and plots."""
