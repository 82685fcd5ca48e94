"""Problem cases as plain scripts that need only torch. They are run, never imported."""
