"""The judge: what was checked of a change or of a script, and so what may be said of it."""
