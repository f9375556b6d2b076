"""A joint model of many species: pooled coefficients, and loadings on shared factors."""
