# Rscript glm_tools.R, in this folder, writes glm_tools.json: a simulated data set and R's results for it.
suppressMessages({library(MASS); library(statmod); library(jsonlite)})
set.seed(11)
n <- 80
d <- data.frame(x = round(rnorm(n), 3), z = round(rlnorm(n, 0, .7), 3), g = rep_len(c("a", "b", "c"), n),
                b = rbinom(n, 1, .4), t = round(runif(n, .5, 4), 2), w = rep_len(c(1, 3, 2, 1), n), m = rep_len(3:9, n))
eta <- .4 + .4 * d$x + .3 * (d$g == "b") + .2 * log(d$z)
d$count <- rpois(n, 3 * exp(eta)); d$over <- rnbinom(n, 2, mu = 2 * d$t * exp(eta))
d$even <- rbinom(n, 12, plogis(eta)); d$yes <- rbinom(n, 1, plogis(2 * eta - 1 + d$b)); d$hits <- rbinom(n, d$m, plogis(eta - 1.2))
d$pos <- round(rgamma(n, 9, 9 / (4 + d$x * .6)), 4); d$part <- round(plogis(eta - 1 + rnorm(n, 0, .3)), 4)
new <- data.frame(x = c(-1.5, 0, 2), z = c(.5, 1, 3), g = c("c", "a", "b"), b = c(0, 1, 1), t = c(1, 2, 10))
tight <- glm.control(1e-15, 500)
# A second run from the estimate leaves the working weights at the estimate too.
fit <- function(formula, family, ...) {
  m <- suppressWarnings(glm(formula, family, d, control = tight, ...))
  for (i in 1:3) m <- suppressWarnings(glm(formula, family, d, control = tight, start = coef(m), ...))
  m
}
brief <- function(m) list(coef = unname(coef(m)), se = unname(sqrt(diag(vcov(m)))), deviance = deviance(m),
                          pearson = sum(resid(m, "pearson")^2), loglik = as.numeric(logLik(m)))
full <- function(m) c(brief(m), lapply(list(
  response = resid(m, "response"), pearson_residuals = resid(m, "pearson"), working = resid(m, "working"),
  deviance_residuals = resid(m, "deviance"), standard_deviance = rstandard(m), standard_pearson = rstandard(m, type = "pearson"),
  leverage = hatvalues(m), cooks_distance = cooks.distance(m),
  link = predict(m, new), link_se = predict(m, new, se.fit = TRUE)$se.fit,
  mean = predict(m, new, "response"), mean_se = predict(m, new, "response", se.fit = TRUE)$se.fit), unname))
out <- list(data = as.list(d), new = as.list(new))

gamma <- glm(pos ~ x + g, Gamma, d, weights = w, control = tight)
wald <- glm(pos ~ x + g, inverse.gaussian("log"), d, weights = w, control = tight)
wald <- update(wald, start = coef(wald))
out$full <- list(poisson = full(fit(count ~ x + g + offset(log(t)), poisson)),
                 cloglog = full(fit(cbind(hits, m - hits) ~ x + g, binomial("cloglog"))),
                 gamma = full(gamma), inverse_gaussian = full(wald),
                 gaussian = full(glm(pos ~ x + g, gaussian, d, weights = w)),
                 quasipoisson = full(fit(over ~ x + g, quasipoisson("sqrt"))))
out$quantile <- list(gamma = unname(qresid(gamma)), 
  inverse_gaussian = unname(qnorm(pinvgauss(d$pos, fitted(wald), dispersion = summary(wald)$dispersion / d$w))))
out$pairs <- list(
  `gaussian logit` = brief(fit(part ~ x, gaussian(make.link("logit")))), `gaussian inverse` = brief(fit(pos ~ x, gaussian("inverse"))),
  `gamma identity` = brief(fit(pos ~ x, Gamma("identity"))), `gamma probit` = brief(fit(part ~ x, Gamma(make.link("probit")))),
  `inverse_gaussian sqrt` = brief(fit(pos ~ x, inverse.gaussian(make.link("sqrt")))),
  `poisson inverse` = brief(fit(even ~ x, poisson(make.link("inverse")))),
  `poisson inverse_squared` = brief(fit(even ~ x, poisson(make.link("1/mu^2")))),
  `binomial sqrt` = brief(fit(cbind(hits, m - hits) ~ x, binomial(make.link("sqrt")))))

negbin <- function(m, f = brief) c(f(m), list(theta = m$theta, aic = AIC(m),
  theta_se = with(list(y = m$y, mu = fitted(m), th = m$theta, w = m$prior.weights), sum(w * (trigamma(th) - trigamma(th + y) - 1 / th + 2 / (mu + th) - (y + th) / (mu + th)^2))^-.5),
  mass_theta_se = m$SE.theta))
loose <- glm.control(1e-13, 200)
nb <- suppressWarnings(glm.nb(over ~ x + g + offset(log(t)), d, control = loose))
out$negative_binomial <- list(log = negbin(nb, full), weighted = negbin(suppressWarnings(glm.nb(over ~ x, d, weights = w, control = loose))),
  sqrt = negbin(suppressWarnings(glm.nb(over ~ x, d, link = sqrt, control = loose))),
  lr = 2 * as.numeric(logLik(nb) - logLik(fit(over ~ x + g + offset(log(t)), poisson))), even = brief(fit(even ~ x, poisson)))

# Marginal effects from their definition, with Richardson's differences for derivatives.
slope <- function(f, h = 1e-3) (8 * (f(h) - f(-h)) - f(2 * h) + f(-2 * h)) / (12 * h)
m <- fit(yes ~ x * g + I(x^2) + log(z) + b + t, binomial("probit"))
means <- function(beta, data) pnorm(drop(model.matrix(delete.response(terms(m)), data, xlev = m$xlevels) %*% beta))
set <- function(data, ...) { data[names(list(...))] <- list(...); data }
delta <- function(f) { g <- sapply(seq_along(coef(m)), function(j) slope(function(h) f(coef(m) + h * (seq_along(coef(m)) == j))))
  c(f(coef(m)), sqrt(drop(g %*% vcov(m) %*% g))) }
average <- function(.p, ...) mean(means(.p, set(d, ...)))
out$effects <- list(
  x = delta(function(beta) slope(function(h) average(beta, x = d$x + h))),
  g_b = delta(function(beta) average(beta, g = "b") - average(beta, g = "a")),
  g_c = delta(function(beta) average(beta, g = "c") - average(beta, g = "a")),
  z = delta(function(beta) slope(function(h) average(beta, z = d$z + h))),
  b = delta(function(beta) average(beta, b = 1) - average(beta, b = 0)),
  t = delta(function(beta) slope(function(h) average(beta, t = d$t + h))))
out$effects_at <- list(x_at_c = delta(function(beta) slope(function(h) average(beta, x = .5 + h, g = "c"))),
  log_ratio = delta(function(beta) log(average(beta, z = 2) / average(beta, z = 1))),
  log_odds_ratio = delta(function(beta) qlogis(average(beta, g = "c")) - qlogis(average(beta, g = "b"))),
  mean_at_b = delta(function(beta) average(beta, g = "b")))

stukel <- function(m) { e <- predict(m); z <- cbind(pmax(e, 0)^2, pmin(e, 0)^2); X <- cbind(model.matrix(m), z)
  sum(qr.fitted(qr(X * sqrt(m$weights)), resid(m, "pearson"))^2) }
out$stukel <- stukel(fit(yes ~ x + b, binomial))
out$lack_of_fit <- unname(unlist(anova(lm(pos ~ m, d), lm(pos ~ factor(m), d))[2, c("F", "Df", "Pr(>F)")]))
write_json(out, "glm_tools.json", digits = I(13), auto_unbox = TRUE)
