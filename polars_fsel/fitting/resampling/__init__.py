"""Repeating a selection on parts of the rows."""
