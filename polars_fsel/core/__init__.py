"""What every stage shares: errors, arguments, kinds of column and tail probabilities."""
