"""The searches, one to a file. Each talks to a `Fitter`."""
