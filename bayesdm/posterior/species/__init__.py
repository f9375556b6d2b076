"""One species of a community, which analyses read as they do any fit."""
