"""From a model call's arguments to its options and terms."""
