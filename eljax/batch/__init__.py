"""Replicates: keys, chunks, threads, devices and progress. No statistics."""
