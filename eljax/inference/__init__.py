"""Fits, tests, intervals and regions, written once for every likelihood."""
