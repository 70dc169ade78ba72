"""Serialisation of Gaussian processes: one schema module per format version, and `convert`."""
