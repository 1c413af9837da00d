"""What rows are reduced to, and the linear algebra on it."""
