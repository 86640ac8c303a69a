# Rscript firth.R, in this folder, writes firth.json: brglm2's Jeffreys-penalised fits, and penalised
# likelihood-ratio statistics, profile limits and an ordinal fit from the penalised likelihood written out.
library(brglm2)
set.seed(11)
n <- 40
d <- data.frame(x = round(rnorm(n), 3), z = round(runif(n), 3), g = rep(c("a", "b", "c", "d"), 10))
d$y <- rbinom(n, 1, plogis(d$x - 0.5))
d$split <- as.integer(d$x + d$z > 0.6)
d$count <- rpois(n, exp(0.5 + 0.4 * d$x)) * (d$g != "c")
d$t <- round(runif(n, 1, 3), 2)
d$w <- sample(1:3, n, TRUE)
d$k <- rbinom(n, 5, plogis(d$x))
d$level <- pmax(1, pmin(3, 1 + (d$x > -0.3) + (d$x > 0.5)))

jeffreys <- function(formula, family, ...) {
  m <- glm(formula, family, d, method = brglmFit, type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 20000,
           slowit = 0.3, ...)
  stopifnot(m$converged)
  list(coef = unname(coef(m)), se = unname(sqrt(diag(vcov(m)))))
}
out <- list(data = d)
for (link in c("logit", "probit", "cloglog", "cauchit")) out[[link]] <- jeffreys(y ~ x + z, binomial(link))
for (link in c("logit", "probit", "cloglog")) out[[paste0("split_", link)]] <- jeffreys(split ~ x + z, binomial(link))
out$poisson <- jeffreys(count ~ x + g + offset(log(t)), poisson())
out$trials <- jeffreys(cbind(k, 5 - k) ~ x + g, binomial("probit"))

X <- model.matrix(~ x + z, d)
penalised <- function(b) {
  p <- plogis(drop(X %*% b))
  sum(dbinom(d$split, 1, p, log = TRUE)) + determinant(crossprod(X * sqrt(p * (1 - p))))$modulus[1] / 2
}
climb <- function(f, start) {
  for (i in 1:4) start <- optim(start, f, control = list(fnscale = -1, reltol = 1e-16, maxit = 20000))$par
  start
}
best <- out$split_logit$coef
fall <- function(value) {
  f <- function(b) penalised(c(b[1], value, b[2]))
  2 * (penalised(best) - f(climb(f, best[-2] * value / best[2])))
}
out$split_lr <- fall(0)
limit <- function(range) uniroot(function(v) fall(v) - qchisq(0.95, 1), range, tol = 1e-10)$root
out$split_profile <- c(limit(c(0.1, best[2])), limit(c(best[2], 6 * best[2])))

cumulative <- function(b) {
  if (b[2] <= b[1]) return(-Inf)
  cuts <- cbind(-Inf, b[1] - b[3] * d$x, b[2] - b[3] * d$x, Inf)
  pdf <- dlogis(cuts)
  p <- plogis(cuts[, -1]) * plogis(-cuts[, -4]) * -expm1(cuts[, -4] - cuts[, -1])
  slope <- function(r) pdf[, r] * cbind(r == 2, r == 3, -d$x)
  information <- Reduce(`+`, lapply(1:3, function(r) crossprod((slope(r + 1) - slope(r)) / sqrt(p[, r]))))
  sum(log(p[cbind(1:n, d$level)])) + determinant(information)$modulus[1] / 2
}
out$cumulative <- climb(cumulative, c(-1, 1, 3))
jsonlite::write_json(out, "firth.json", digits = 12, auto_unbox = TRUE, dataframe = "columns")
