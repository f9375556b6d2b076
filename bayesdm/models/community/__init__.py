"""The specification of a community, and reading its sites and traits."""
