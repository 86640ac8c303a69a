# Makes inference.csv and inference.json: run `Rscript inference.R` in this folder.
suppressMessages({library(MASS); library(sandwich); library(pscl); library(car); library(ordinal); library(nnet); library(jsonlite)})
set.seed(11)
n <- 160
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n), 2), dose = rep(0:3, n / 4), g = sample(c("a", "b", "c"), n, TRUE),
                site = sample(20, n, TRUE), wave = rep(1:16, each = n / 16), w = sample(3, n, TRUE), t = round(runif(n, 1, 4), 1))
d$count <- rnbinom(n, mu = d$t * exp(0.2 + 0.4 * d$x + 0.2 * d$dose), size = 3)
d$zeros <- rpois(n, exp(0.9 + 0.4 * d$x)) * rbinom(n, 1, plogis(1.5 - 1.5 * d$z))
d$y <- rbinom(n, 1, plogis(-0.3 + d$x + 0.6 * (d$g == "b")))
d$size <- round(rgamma(n, 4, 4 / exp(0.5 + 0.3 * d$x)), 3)
d$grade <- as.integer(cut(d$x + 0.5 * d$z + rlogis(n), c(-Inf, -1, 0.3, 1.5, Inf)))
write.csv(d, "inference.csv", row.names = FALSE, quote = FALSE)

tight <- glm.control(1e-14, 200)
fit <- function(f, family, data = d, ...) { m <- glm(f, family, data, control = tight, ...); glm(f, family, data, control = tight, start = coef(m), ...) }
se <- function(v) unname(sqrt(diag(v)))
lr <- function(a, b) 2 * as.numeric(logLik(b) - logLik(a))
ends <- function(fall, lower, upper) c(uniroot(fall, lower, tol = 1e-12)$root, uniroot(fall, upper, tol = 1e-12)$root)
V <- list()

logit <- glm(y ~ x + g + z + x:g, binomial, d, control = tight)
a <- anova(logit, test = "Chisq"); one <- drop1(logit, test = "LRT")
V$logit <- list(sequence = list(df = a$Df[-1], statistic = a$Deviance[-1], p = a$`Pr(>Chi)`[-1], deviance = a$`Resid. Dev`, df_resid = a$`Resid. Df`),
  drop1 = list(terms = rownames(one)[-1], statistic = one$LRT[-1], aic = one$AIC, rao = drop1(logit, test = "Rao")$`Rao score`[-1]),
  r2 = unname(pR2(logit)[c("McFadden", "r2ML", "r2CU")]))

gammas <- lapply(list(size ~ 1, size ~ x, size ~ x + g), fit, Gamma("log"))
a <- do.call(anova, c(gammas, test = "F")); top <- gammas[[3]]
fall <- function(b) (deviance(fit(size ~ g + offset(b * x), Gamma("log"), transform(d, b = b))) - deviance(top)) / summary(top)$dispersion - qf(.95, 1, top$df.residual)
V$gamma <- list(F = a$F[-1], p = a$`Pr(>F)`[-1], chisq_p = do.call(anova, c(gammas, test = "Chisq"))$`Pr(>Chi)`[-1],
  llnull = as.numeric(logLik(gammas[[1]])), profile_x = ends(fall, coef(top)[2] - c(.3, 0), coef(top)[2] + c(0, .3)))
V$gaussian_profile <- unname(confint(lm(size ~ x + g, d)))

trend <- fit(count ~ dose + x, poisson); levels <- fit(count ~ factor(dose) + x, poisson)
rate <- fit(count ~ x + dose + offset(log(t)), poisson); slope <- fit(count ~ x + dose + log(t), poisson)
V$trend <- list(lr = lr(trend, levels), score = anova(trend, levels, test = "Rao")$Rao[2],
  wald = linearHypothesis(levels, rbind(c(0, 2, -1, 0, 0), c(0, 3, 0, -1, 0)))$Chisq[2])
V$offset <- list(lr = lr(rate, slope), wald = unname((coef(slope)[4] - 1)^2 / vcov(slope)[4, 4]))

nb <- glm.nb(count ~ x + dose, d, control = glm.control(1e-12, 200))
fall <- function(k) { m <- fit(count ~ x + dose, negative.binomial(k)); 2 * (logLik(nb) - sum(dnbinom(d$count, k, mu = fitted(m), log = TRUE))) - qchisq(.95, 1) }
V$negative_binomial <- list(against_poisson = lr(trend, nb), profile_theta = ends(fall, nb$theta * c(.3, 1), nb$theta * c(1, 3)), hc0 = se(sandwich(nb)),
  null_deviance = nb$null.deviance, llnull = as.numeric(logLik(glm.nb(count ~ 1, d, control = glm.control(1e-12, 200)))))

long <- d[rep(seq_len(n), d$w), ]; m <- fit(y ~ x + g, binomial("probit"), long)
stopifnot(eigen(vcovCL(m, long[c("site", "wave")], "HC0"))$values > 0)
V$robust <- list(HC0 = se(vcovHC(m, "HC0")), HC1 = se(vcovHC(m, "HC1")), site_HC0 = se(vcovCL(m, long$site, "HC0")),
  site_HC1 = se(vcovCL(m, long$site, "HC1")), crossed = se(vcovCL(m, long[c("site", "wave")], "HC0")),
  wald_g = linearHypothesis(m, c("gb", "gc"), vcov. = vcovCL(m, long$site, "HC0"))$Chisq[2])

m <- fit(y ~ x + g, binomial); r <- deltaMethod(m, "-b0 / b1", parameterNames = paste0("b", 0:3))
V$delta <- list(median = c(r$Estimate, r$SE), contrast = unname(unlist(deltaMethod(m, "gb - gc")[1:2])), odds = unname(exp(cbind(coef(m), confint.default(m)))[-1, ]))

control <- zeroinfl.control(reltol = 1e-16)
zip <- zeroinfl(zeros ~ x | z, d, control = control); flat <- zeroinfl(zeros ~ x | 1, d, control = control)
fall <- function(b) lr(zeroinfl(zeros ~ offset(b * x) | z, transform(d, b = b), control = control), zip) - qchisq(.95, 1)
rows <- function(p) { mu <- exp(p[1] + p[2] * d$x); q <- plogis(p[3] + p[4] * d$z); sum(log(q * (d$zeros == 0) + (1 - q) * dpois(d$zeros, mu))) }
null <- c(coef(flat), 0); step <- 1e-4
score <- sapply(1:4, function(j) (rows(null + step * (1:4 == j)) - rows(null - step * (1:4 == j))) / (2 * step))
information <- -optimHess(null, rows, control = list(ndeps = rep(step, 4)))
V$zip <- list(coef = unname(coef(zip)), se = se(vcov(zip)), loglik = as.numeric(logLik(zip)), hc0 = se(sandwich(zip)), site = se(vcovCL(zip, d$site, "HC0")),
  lr = lr(flat, zip), score = drop(score %*% solve(information, score)), profile_x = ends(fall, coef(zip)[2] - c(.3, 0), coef(zip)[2] + c(0, .3)),
  against_poisson = lr(fit(zeros ~ x, poisson), flat))

d$grade <- factor(d$grade)
po <- clm(grade ~ x + z, data = d); many <- function(f) multinom(f, d, trace = FALSE, reltol = 1e-15, maxit = 1000)
V$ordinal <- list(nominal = lr(po, clm(grade ~ x, nominal = ~ z, data = d)), scale = lr(po, clm(grade ~ x + z, scale = ~ g, data = d)),
  site = se(vcovCL(polr(grade ~ x + z, d, start = coef(po)[c(4, 5, 1:3)], Hess = TRUE, control = list(reltol = 1e-15, ndeps = rep(1e-5, 5))), d$site, "HC0"))[c(3:5, 1, 2)],
  drop1 = drop1(po, test = "Chisq")$LRT[-1], llnull = as.numeric(logLik(clm(grade ~ 1, data = d))))
V$multinomial <- list(trend = lr(many(grade ~ dose), many(grade ~ factor(dose))), drop_x = lr(many(grade ~ dose), many(grade ~ dose + x)))

s <- read.csv("hard_cases/quasi-separation.csv"); best <- deviance(fit(y ~ x, binomial, s[s$flag == 0, ]))
V$separated <- list(lr = deviance(fit(y ~ x, binomial, s)) - best,
  flag_lower = uniroot(function(b) deviance(fit(y ~ x + offset(b * flag), binomial, transform(s, b = b))) - best - qchisq(.95, 1), c(-2, 5), tol = 1e-12)$root,
  x = ends(function(b) deviance(fit(y ~ offset(b * x), binomial, transform(s[s$flag == 0, ], b = b))) - best - qchisq(.95, 1), c(-3, 1.3), c(1.4, 6)))

e <- read.csv("hard_cases/log-binomial-boundary.csv")
at <- function(b) { f <- function(a) sum(dbinom(e$y, e$n, pmin(exp(a + b * e$x), 1), log = TRUE)); max(f(-4 * b), optimize(f, c(-4 * b - 3, -4 * b), maximum = TRUE, tol = 1e-12)$objective) }
peak <- optimize(at, c(.1, 1), maximum = TRUE, tol = 1e-12)
V$edge <- ends(function(b) 2 * (peak$objective - at(b)) - qchisq(.95, 1), c(.1, peak$maximum), c(peak$maximum, 1))

V$power <- list(t_test = power.t.test(20, 0.7, strict = TRUE)$power, t_size = power.t.test(delta = 0.7, power = .9, strict = TRUE)$n)
write_json(V, "inference.json", digits = 12, auto_unbox = TRUE)
