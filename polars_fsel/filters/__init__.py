"""Filters: ways of choosing features from their scores."""
