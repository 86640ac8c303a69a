# Fits with estimated link shapes, from R's own distribution functions. Run `Rscript links.R` in this folder.
library(numDeriv)
set.seed(11)
owen <- function(h, a) integrate(function(t) exp(-h^2 * (1 + t^2) / 2) / (1 + t^2), 0, a, rel.tol = 1e-13)$value / (2 * pi)
cdfs <- list(
  aranda_ordaz = function(x, s) 1 - (1 + s * exp(x))^(-1 / s),
  student_t = function(x, s) pt(x, s),
  log_gamma = function(x, s) pgamma(exp(s * x) / s^2, 1 / s^2, lower.tail = s > 0),
  skew_normal = function(x, s) pnorm(x) - 2 * sapply(x, owen, a = s)
)
standard <- list(logit = plogis, probit = pnorm, cloglog = function(x) -expm1(-exp(x)))
truth <- c(aranda_ordaz = 0.5, student_t = 3, log_gamma = -0.6, skew_normal = -3)

maximise <- function(f, start) {
  p <- optim(start, f, method = "BFGS", control = list(fnscale = -1e3, reltol = 1e-14, maxit = 1000))$par
  bend <- function(p) hessian(function(d) f(p + d), 0 * p, method.args = list(eps = 4e-3, r = 3))
  for (i in 1:4) p <- p - solve(bend(p), grad(f, p))
  list(coef = p, se = sqrt(diag(solve(-bend(p)))), loglik = f(p))
}
both <- function(loglik, name, start) {
  fit <- maximise(function(p) loglik(function(x) cdfs[[name]](x, tail(p, 1)), p), c(start, truth[[name]]))
  fit$lr <- lapply(standard, function(cdf) 2 * (fit$loglik - maximise(function(p) loglik(cdf, p), start)$loglik))
  fit
}

out <- list(binomial = list())
x <- seq(-2, 2, length.out = 11)
for (name in names(cdfs)) {
  y <- rbinom(11, 400, cdfs[[name]](-0.6 + 0.8 * x, truth[[name]]))
  loglik <- function(cdf, p) sum(dbinom(y, 400, cdf(p[1] + p[2] * x), log = TRUE))
  out$binomial[[name]] <- c(list(x = x, y = y), both(loglik, name, c(-0.6, 0.8)))
}

cuts <- function(cdf, p) sapply(1:3, function(r) cdf(p[r] - p[4] * x))
models <- list(
  cumulative = function(cdf, p) cbind(cuts(cdf, p), 1) - cbind(0, cuts(cdf, p)),
  sequential = function(cdf, p) cbind(cuts(cdf, p), 1) * cbind(1, t(apply(1 - cuts(cdf, p), 1, cumprod)))
)
for (model in names(models)) {
  name <- if (model == "cumulative") "student_t" else "aranda_ordaz"
  start <- c(-1.2, -0.2, 0.7, 0.7)
  counts <- t(apply(models[[model]](function(x) cdfs[[name]](x, truth[[name]]), start), 1, rmultinom, n = 1, size = 150))
  loglik <- function(cdf, p) sum(counts * log(models[[model]](cdf, p)))
  out[[model]] <- c(list(link = name, x = x, counts = counts), both(loglik, name, start))
}
writeLines(jsonlite::toJSON(out, digits = 12, auto_unbox = TRUE), "links.json")
