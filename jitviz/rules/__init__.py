"""One file a rule: a run goes in, findings come out. A rule's docstring is its manual page."""
