"""The searches themselves: arrays in, arrays out."""
