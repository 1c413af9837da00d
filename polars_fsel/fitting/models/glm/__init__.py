"""Generalised linear models, by Newton's method on weighted cross-products."""
