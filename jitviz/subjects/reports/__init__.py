"""A bug report as it was written: its script, and the errors and logs that it quotes."""
