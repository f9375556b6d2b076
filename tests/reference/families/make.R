# Writes plots.csv and expected.json: maximum likelihood fits of simulated responses.
library(glmmTMB)
library(mgcv)
set.seed(1)
n <- 400
x <- round(rnorm(n), 3)
rate <- exp(1 + 0.6 * x)
share <- plogis(-0.5 + 0.7 * x)
cover <- pmin(pmax(rbeta(n, 6 * share, 6 * (1 - share)), 1e-4), 1 - 1e-4)
latent <- qlogis(share) + rlogis(n)
is_ordinary <- runif(n) > 0.3
plots <- signif(data.frame(
  x = x,
  tweedie = rTweedie(rate, p = 1.4, phi = 2),
  student_t = 1 + 0.6 * x + 0.5 * rt(n, 4),
  beta = cover,
  ordered_beta = ifelse(latent < -1.5, 0, ifelse(latent > 1.5, 1, cover)),
  ordinal = findInterval(latent, c(-1, 0, 0.7, 2)),
  zero_inflated_poisson = is_ordinary * rpois(n, rate),
  zero_inflated_negative_binomial = is_ordinary * rnbinom(n, size = 3, mu = 3 * rate)
), 4)
write.csv(plots, "plots.csv", row.names = FALSE, quote = FALSE)

tmb <- function(name, family, zi = ~0) glmmTMB(reformulate("x", name), plots, family, zi)
entry <- function(fit, ...) {
  line <- coef(summary(fit))$cond
  c(slope = line[2, 1], se = line[2, 2], log_likelihood = logLik(fit), ...)
}
intercept <- function(fit) fixef(fit)$cond[[1]]
zeros <- function(fit) plogis(fixef(fit)$zi[[1]])
own <- function(fit) unname(family_params(fit))
found <- list()
f <- tmb("tweedie", tweedie())
found$tweedie <- entry(f, intercept = intercept(f), phi = sigma(f), power = own(f))
f <- tmb("student_t", t_family())
found$student_t <- entry(f, intercept = intercept(f), sigma = sigma(f), nu = own(f))
f <- tmb("beta", beta_family())
found$beta <- entry(f, intercept = intercept(f), precision = sigma(f))
f <- tmb("ordered_beta", ordbeta())
cuts <- unname(f$fit$par[names(f$fit$par) == "psi"])
found$ordered_beta <- entry(f, intercept = intercept(f), precision = sigma(f), cutpoints = cuts)
# glmmTMB's predictor leaves out the extra zeros, and ours counts them.
f <- tmb("zero_inflated_poisson", poisson(), ~1)
found$zero_inflated_poisson <- entry(
  f, intercept = intercept(f) + log1p(-zeros(f)), zero_inflation = zeros(f)
)
f <- tmb("zero_inflated_negative_binomial", nbinom2(), ~1)
found$zero_inflated_negative_binomial <- entry(
  f, intercept = intercept(f) + log1p(-zeros(f)), zero_inflation = zeros(f), alpha = sigma(f)
)
# mgcv's first cutpoint is -1, and ours is 0.
f <- gam(ordinal + 1 ~ x, family = ocat(R = 5), data = plots, method = "ML")
found$ordinal <- c(
  slope = coef(f)[[2]], se = sqrt(vcov(f)[2, 2]), log_likelihood = logLik(f),
  intercept = coef(f)[[1]] + 1, cutpoints = f$family$getTheta(TRUE)[-1] + 1
)
json <- function(names, values, gap) paste0('"', names, '": ', values, collapse = gap)
entries <- sapply(found, function(one) paste0("{", json(names(one), signif(one, 8), ", "), "}"))
writeLines(c("{", json(names(found), entries, ",\n"), "}"), "expected.json")
