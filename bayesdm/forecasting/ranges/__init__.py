"""The size of a range, and how it changes."""
