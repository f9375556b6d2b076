"""All the species of a community at once."""
