"""Kaplan–Meier's likelihood under constraints."""
