"""What users get back: selections, models, and how they print."""
