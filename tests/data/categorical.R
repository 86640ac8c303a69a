# Rebuilds categorical.json: simulated responses, and their fits by ordinal, VGAM, nnet and brglm2.
# Slopes are stored with jaxcat's sign, theta - x'beta, and in its order.
suppressMessages({library(ordinal); library(VGAM); library(brglm2); library(jsonlite); library(sandwich)})
set.seed(4)
n <- 400
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n), 2), g = factor(sample(c("a", "b", "c"), n, TRUE)),
                o = round(rnorm(n, 0, 0.3), 2), w = sample(1:3, n, TRUE))
latent <- 0.8 * d$x - 0.7 * d$z + c(0, 0.5, -0.4)[d$g] + exp(c(0, 0.4, -0.3)[d$g]) * rlogis(n)
d$y <- findInterval(latent, c(-1.4, -0.2, 1)) + 1
d$f <- factor(d$y, ordered = TRUE)
d$b <- factor(d$y > 2)
control <- clm.control(gradTol = 1e-11, relTol = 1e-12)
out <- list(data = d[c("y", "x", "z", "g", "o", "w")])

from_clm <- function(fit) {
  cuts <- length(fit$y.levels) - 1
  sign <- ifelse(seq_along(coef(fit)) > cuts & seq_along(coef(fit)) <= length(fit$alpha), -1, 1)
  list(coef = unname(sign * coef(fit)), se = unname(sqrt(diag(vcov(fit)))), loglik = fit$logLik)
}
out$scale <- from_clm(clm(f ~ x + z + g, scale = ~ g, data = d, control = control))
out$scale_probit <- from_clm(clm(f ~ x + g, scale = ~ z, link = "probit", data = d, weights = w, control = control))
out$nominal <- from_clm(clm(f ~ x + z, nominal = ~ g, data = d, control = control))
out$nominal_scale <- from_clm(clm(f ~ x + g, nominal = ~ z, scale = ~ g, link = "cloglog", data = d, control = control))
out$offset <- from_clm(clm(f ~ x + g + offset(o), link = "loglog", data = d, weights = w, control = control))
out$binary_scale <- from_clm(clm(b ~ x + z, scale = ~ g, data = d, control = control))

# clm stands in 1e5 for the infinite thresholds, which the Cauchy's tails notice. Newton on the exact likelihood:
cauchy <- function(t) sum(log(pcauchy(c(t[1:3], Inf)[d$y] - t[4] * d$x) - pcauchy(c(-Inf, t[1:3])[d$y] - t[4] * d$x)))
t <- unname(coef(clm(f ~ x, link = "cauchit", data = d)))
for (i in 1:4) t <- t - solve(numDeriv::hessian(cauchy, t), numDeriv::grad(cauchy, t))
out$cauchit <- list(coef = t, se = sqrt(diag(solve(-numDeriv::hessian(cauchy, t)))), loglik = cauchy(t))

plain <- clm(f ~ x + z + g, data = d, control = control)
new <- data.frame(x = c(-1, 2), z = c(0.2, 0.9), g = factor(c("a", "c"), levels(d$g)))
p <- predict(plain, new, se.fit = TRUE, interval = TRUE)
by_term <- lapply(c(~ x, ~ z, ~ g), function(term) clm(f ~ x + z + g, nominal = term, data = d, control = control))
out$plain <- c(from_clm(plain), list(
  new = new, fit = unname(p$fit), fit_se = unname(p$se.fit), lower = unname(p$lwr), upper = unname(p$upr),
  nominal_lr = sapply(by_term, function(fit) 2 * (fit$logLik - plain$logLik)),
  nominal_df = sapply(by_term, function(fit) fit$edf - plain$edf),
  overall_lr = 2 * (clm(f ~ 1, nominal = ~ x + z + g, data = d, control = control)$logLik - plain$logLik),
  drop1 = drop1(plain, test = "Chisq")$LRT[-1],
  robust_se = unname(sqrt(diag(sandwich(plain))))))

# VGAM has theta + x'beta, log(p[r + 1] / p[r]) unless reversed, and expected information.
from_vglm <- function(fit, order) list(
  coef = unname(coef(fit))[order] * ifelse(seq_along(order) > 3, -1, 1),
  se = unname(sqrt(diag(vcov(fit))))[order], loglik = sum(log(fitted(fit)[cbind(1:n, d$y)])),
  fitted = unname(fitted(fit)[1:3, ]))
out$sequential <- from_vglm(vglm(f ~ z + x, sratio(link = "probitlink", parallel = TRUE ~ x - 1), d, epsilon = 1e-14), 1:7)
out$adjacent <- from_vglm(vglm(f ~ z + x, acat(reverse = TRUE, parallel = TRUE ~ x - 1), d, epsilon = 1e-14), 1:7)

d$u <- factor(d$y)
firth <- brmultinom(u ~ x, d[1:30, ], type = "AS_mean", epsilon = 1e-12, maxit = 1000)
out$firth <- list(coef = c(t(coef(firth))))
write_json(out, "categorical.json", digits = 13, auto_unbox = TRUE, dataframe = "columns")
