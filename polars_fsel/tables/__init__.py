"""What the score tables and score expressions share."""
