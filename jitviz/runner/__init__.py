"""Turn targets into subjects, and start, watch and stop the workers that replay them."""
