"""A record as pictures and text. Every function here is pure, apart from the layout process."""
