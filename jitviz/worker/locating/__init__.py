"""Find the first place at which a compiled model parts from eager mode.

Each function here gives the fields of a "departure" observation, or None if it found no place.
"""
