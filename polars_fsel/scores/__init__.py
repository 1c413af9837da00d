"""Scores: one statistic to a file, with its expression and its table."""
