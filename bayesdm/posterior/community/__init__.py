"""What the fit of a community holds, and predicting all its species at once."""
