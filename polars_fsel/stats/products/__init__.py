"""Cross-products: from terms to raw columns, to their sums, to a factor, to a file."""
