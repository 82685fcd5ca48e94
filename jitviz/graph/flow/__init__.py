"""Which values require grad, and why, for the graphs of every front end."""
