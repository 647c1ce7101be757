"""Folders that keep the finished batches of a simulation."""
