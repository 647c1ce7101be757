"""eljax beside its R peers. Run `python -m benchmarks [SUITE ...]` from the repository's root."""
