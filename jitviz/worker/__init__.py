"""All that touches torch.

This package runs under the user's interpreter: Python 3.7 and later, torch 1.0.1 and later, and
nothing else installed. So its imports are relative, and it speaks to the host in plain JSON.
"""
