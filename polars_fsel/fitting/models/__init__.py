"""Fitters, families and criteria."""
