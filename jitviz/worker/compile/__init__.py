"""Watches torch.compile. Only hooks.py and events.py name what is private to torch."""
