"""The null distributions that a statistic is compared with."""
