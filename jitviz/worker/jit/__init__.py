"""Reads and runs TorchScript graphs, on any release of torch."""
