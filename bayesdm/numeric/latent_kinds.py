"""The latent variables that backfitting's kernels can draw, by number."""

(
    NO_LATENT,
    PROBIT,
    ONE_TRIAL,
    TRIALS,
    FIRST_EVENT,
    POISSON_ZEROS,
    NEGATIVE_BINOMIAL_ZEROS,
    INVERTED_NEGATIVE_BINOMIAL_ZEROS,
) = range(8)
