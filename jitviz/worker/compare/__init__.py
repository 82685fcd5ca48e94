"""What a call did, what the original does for it, and the one comparison of the two."""
