# Makes hypotheses.json from inference.csv: run `Rscript hypotheses.R` in this folder.
suppressMessages({library(MASS); library(sandwich); library(pscl); library(ordinal); library(glmmTMB); library(jsonlite)})
d <- read.csv("inference.csv")
loglik <- function(m) as.numeric(logLik(m))
V <- list()

# Extra zeros, in every fourth row, on top of the negative binomial counts.
d$inflated <- d$count * (seq_len(nrow(d)) %% 4 != 0)
tight <- zeroinfl.control(reltol = 1e-15)
V$counts <- list(
  poisson = loglik(glm(inflated ~ x, poisson, d)),
  negbin = loglik(glm.nb(inflated ~ x, d, control = glm.control(1e-12, 100))),
  zip = loglik(zeroinfl(inflated ~ x | 1, d, control = tight)),
  zinb = loglik(zeroinfl(inflated ~ x | 1, d, dist = "negbin", control = tight)),
  dispersion = loglik(glmmTMB(inflated ~ x, d, nbinom2, dispformula = ~z)))

m <- glm(y ~ x + g, binomial, d, control = glm.control(1e-14, 100))
m <- update(m, start = coef(m))
v <- vcovCL(m, cluster = ~site, type = "HC0"); df <- length(unique(d$site)) - 1
wald <- function(b, v) { F <- drop(t(b) %*% solve(v, b)) / length(b); c(F, length(b), pf(F, length(b), df, lower.tail = FALSE)) }
f <- function(which) wald(coef(m)[which], v[which, which]); se <- sqrt(diag(v))
V$clustered <- list(p = unname(2 * pt(-abs(coef(m) / se), df)), intervals = unname(coef(m) + outer(se, qt(c(.025, .975), df))),
  g = f(c("gb", "gc")), all = f(c("x", "gb", "gc")))

d$grade <- ordered(d$grade); d$h <- d$z > 0.5
common <- clm(grade ~ x * h, data = d)
V$proportional <- list(interaction = 2 * (loglik(clm(grade ~ 1, nominal = ~ x * h, data = d)) - loglik(common)))
# The same model as a plain likelihood, for its scores: three thresholds, then three slopes.
rows <- function(b) { cuts <- cbind(-Inf, outer(rep(1, nrow(d)), b[1:3]) + outer(d$x, b[4:6]), Inf); i <- seq_len(nrow(d))
  log(plogis(cuts[cbind(i, as.integer(d$grade) + 1)]) - plogis(cuts[cbind(i, as.integer(d$grade))])) }
free <- clm(grade ~ 1, nominal = ~x, data = d, control = clm.control(gradTol = 1e-10)); b <- coef(free)
totals <- rowsum(numDeriv::jacobian(rows, b), d$site)
v <- vcov(free) %*% crossprod(totals) %*% vcov(free) * (df + 1) / df
L <- rbind(c(0, 0, 0, 1, -1, 0), c(0, 0, 0, 0, 1, -1))
V$proportional$clustered <- wald(L %*% b, L %*% v %*% t(L))
write_json(V, "hypotheses.json", digits = 12, auto_unbox = TRUE)
