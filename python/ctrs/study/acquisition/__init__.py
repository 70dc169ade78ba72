"""Acquisition functions, which score candidate trials. The surrogates never import them."""
