"""Work on a Graph. Nothing here needs torch."""
