"""The edits that suit any front end."""
