"""The functions that a model may call: standard, local and remote, with their fingerprints."""
