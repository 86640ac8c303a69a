# Two-part counts, dispersion formulas, and the beta, beta-binomial and Tweedie families.
# Run here: Rscript counts.R. It needs pscl, glmmTMB, statmod and jsonlite, and writes counts.csv too.
suppressMessages({library(pscl); library(glmmTMB); library(statmod); library(jsonlite)})
set.seed(1)
n <- 300
d <- data.frame(x = round(rnorm(n), 3), z = round(rnorm(n), 3), g = sample(c("a", "b", "c"), n, TRUE),
                t = round(runif(n, 0.5, 2), 2), n = sample(4:15, n, TRUE))
mu <- d$t * exp(0.8 + 0.5 * d$x + 0.3 * (d$g == "b"))
d$nb <- rnbinom(n, mu = mu, size = exp(0.7 + 0.5 * d$z))
d$y <- rnbinom(n, mu = mu, size = 3) * (runif(n) > plogis(-0.8 + 0.9 * d$z))
p <- plogis(-0.3 + 0.6 * d$x)
d$share <- round(rbeta(n, p * exp(2 + 0.4 * d$z), (1 - p) * exp(2 + 0.4 * d$z)), 6)
d$s <- rbinom(n, d$n, rbeta(n, p * 5, (1 - p) * 5))
d$s0 <- rbinom(n, d$n, p) * (runif(n) > 0.25)
d$cost <- round(rgamma(n, rpois(n, mu^0.5 / 1.2) * 1.5, scale = 0.8 * mu^0.5), 4)
d$size <- round(rgamma(n, exp(1 + 0.4 * d$z), exp(1 + 0.4 * d$z) / mu), 4)
write.csv(d, "counts.csv", row.names = FALSE, quote = FALSE)

tight <- glmmTMBControl(optCtrl = list(iter.max = 1e4, eval.max = 1e4, rel.tol = 1e-15, x.tol = 1e-14, sing.tol = 1e-20))
tmb <- function(formula, family, data = d, ...) {
  m <- suppressWarnings(glmmTMB(formula, data, family = family, control = tight, ...))
  list(par = unname(m$fit$par), se = unname(sqrt(diag(m$sdr$cov.fixed))), llf = -m$fit$objective,
       fitted = predict(m, type = "response")[1:5])
}
two <- function(fitter, control, dist) {
  m <- fitter(y ~ x + g + offset(log(t)) | z, d, dist = dist, control = control(reltol = 1e-15))
  list(coef = unname(coef(m)), se = unname(sqrt(diag(vcov(m)))), llf = m$loglik, aic = AIC(m), theta = unname(m$theta),
       fitted = unname(fitted(m)[1:5]), count = unname(predict(m, type = "count")[1:5]),
       zero = unname(predict(m, type = "zero")[1:5]), pearson = unname(residuals(m, "pearson")[1:5]),
       prob = unname(predict(m, type = "prob")[1:3, 1:4]))
}
plain <- function(m, ...) list(coef = unname(coef(m)), se = unname(sqrt(diag(vcov(m, ...)))), deviance = deviance(m))
exact <- glm.control(1e-14, 100)
fixed <- glm(nb ~ x + g, MASS::negative.binomial(2), d, control = exact)
power <- glm(cost ~ x + g, tweedie(1.4, 0), d, weights = t, control = exact)
write_json(digits = NA, auto_unbox = TRUE, path = "counts.json", list(
  zero_poisson = two(zeroinfl, zeroinfl.control, "poisson"),
  zero_negative_binomial = two(zeroinfl, zeroinfl.control, "negbin"),
  hurdle_poisson = two(hurdle, hurdle.control, "poisson"),
  hurdle_negative_binomial = two(hurdle, hurdle.control, "negbin"),
  truncated_poisson = tmb(nb ~ x + g, truncated_poisson, d[d$nb > 0, ]),
  truncated_negative_binomial = tmb(nb ~ x + g, truncated_nbinom2, d[d$nb > 0, ]),
  linear = tmb(nb ~ x + g, nbinom1),
  dispersed_negative_binomial = tmb(nb ~ x + g, nbinom2, dispformula = ~z),
  zero_dispersed = tmb(y ~ x + g, nbinom2, ziformula = ~z, dispformula = ~x),
  zero_binomial = tmb(cbind(s0, n - s0) ~ x + g, binomial, ziformula = ~1),
  beta = tmb(share ~ x + g, beta_family),
  dispersed_beta = tmb(share ~ x + g, beta_family, dispformula = ~z),
  beta_binomial = tmb(cbind(s, n - s) ~ x + g, betabinomial),
  tweedie = tmb(cost ~ x + g, glmmTMB::tweedie),
  dispersed_gamma = tmb(size ~ x + g, Gamma("log"), dispformula = ~z),
  fixed_theta = c(plain(fixed, dispersion = 1), llf = as.numeric(logLik(fixed))),
  fixed_power = c(plain(power), dispersion = summary(power)$dispersion)
))
