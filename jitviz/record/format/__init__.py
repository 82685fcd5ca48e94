"""Reads, writes and upgrades `.jitviz` files. docs/internals.md describes them."""
