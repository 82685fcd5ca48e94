"""The plain facts of each front end: its names, its settings, and where its code is."""
