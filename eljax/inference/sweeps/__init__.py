"""Simulation designs, and the tables and plots that papers make of them."""
