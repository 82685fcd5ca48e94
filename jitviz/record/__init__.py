"""Frozen, plain data. Every view is a function of it, so no view needs torch."""
