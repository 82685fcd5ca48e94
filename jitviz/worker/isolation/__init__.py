"""Every run writes to a layer of its own. The host decides afterwards whether that is committed."""
