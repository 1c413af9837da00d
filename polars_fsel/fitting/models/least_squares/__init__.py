"""The least-squares fitter, which works from cross-products alone."""
