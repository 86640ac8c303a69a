# Makes square.json: run `Rscript square.R` in this folder. Arrays are stored with the last axis fastest.
suppressMessages({library(vcd); library(vcdExtra); library(gnm); library(coin)})
flat <- function(x) as.vector(aperm(unclass(x)))
stored <- function(x) list(shape = dim(x), counts = flat(x))
test <- function(x) list(statistic = unname(x$statistic), df = unname(x$parameter), p = x$p.value)
by_coin <- function(x, df) list(statistic = unname(statistic(x)), df = df, p = pchisq(statistic(x), df, lower.tail = FALSE))
cells <- function(x) { d <- as.data.frame(aperm(x), responseName = "count"); d[c(rev(seq_along(dim(x))), ncol(d))] }
V <- list()

o <- occupationalStatus; names(dimnames(o)) <- c("a", "b")
kappa_of <- function(k, part) c(unname(k[[part]]), unname(confint(k)[part, ]))
gamma <- GKgamma(o); pairs <- matrix(c(794, 86, 150, 570), 2)
V$mobility <- c(stored(o), list(bowker = test(mcnemar.test(o)), stuart_maxwell = by_coin(mh_test(o), 7),
  kappa = kappa_of(Kappa(o), "Unweighted"), linear = kappa_of(Kappa(o), "Weighted"),
  quadratic = kappa_of(Kappa(o, "Fleiss-Cohen"), "Weighted"), gamma = c(gamma$gamma, gamma$sigma, gamma$CI)))
V$pairs <- c(stored(pairs), list(plain = test(mcnemar.test(pairs, correct = FALSE)), corrected = test(mcnemar.test(pairs)),
  exact = binom.test(86, 236)$p.value))
events <- c(48, 38, 5, 1, 1); totals <- c(17114, 14502, 793, 127, 38); doses <- c(0, 0.5, 1.5, 4, 7)
V$trend <- list(events = events, totals = totals, doses = doses, by_dose = test(prop.trend.test(events, totals, doses)),
  equal = test(prop.trend.test(events, totals)),
  midrank = test(prop.trend.test(events, totals, tapply(rank(rep(1:5, totals)), rep(1:5, totals), mean))))

job <- jobsatisfaction; income <- c(3, 10, 20, 35); satisfaction <- c(1, 3, 4, 5)
V$job <- c(stored(job), list(
  columns = by_coin(cmh_test(job, scores = list(Job.Satisfaction = satisfaction)), 3),
  rows = by_coin(cmh_test(job, scores = list(Income = 1:4)), 3),
  both = statistic(lbl_test(job, scores = list(Job.Satisfaction = satisfaction, Income = income)))^2,
  pooled = CMHtest(margin.table(job, 1:2))$table["cor", "Chisq"]))

d <- cells(o); d$u <- as.integer(d$a); d$v <- as.integer(d$b); d$w <- c(1, 2, 4, 5, 7, 8, 9, 12)[d$a]
fitted_by <- function(f, d, ...) { set.seed(1); gnm(f, family = poisson, data = d, tolerance = 1e-11, iterMax = 5000, verbose = FALSE, ...) }
figures <- function(m, pick = NULL) {
  found <- list(g2 = deviance(m), df = m$df.residual, aic = AIC(m), fitted = unname(fitted(m)))
  if (is.null(pick)) found else c(found, list(coef = unname(coef(m)[pick]), se = unname(sqrt(diag(vcov(m)))[pick])))
}
V$models <- list(
  quasi_independence = figures(fitted_by(count ~ a + b + Diag(a, b), d), 16:23),
  agreement = figures(fitted_by(count ~ a + b + Diag(a, b, binary = TRUE), d), 16),
  symmetry = figures(fitted_by(count ~ Symm(a, b), d)),
  quasi_symmetry = figures(fitted_by(count ~ a + b + Symm(a, b), d)),
  uniform = figures(fitted_by(count ~ a + b + u:v, d), 16),
  scored = figures(fitted_by(count ~ a + b + w:v, d), 16),
  row_effects = figures(fitted_by(count ~ a + b + a:v, d), 16:22),
  quasi_uniform = figures(fitted_by(count ~ a + b + Diag(a, b) + u:v, d), 16:24),
  quasi_row_column = figures(fitted_by(count ~ a + b + Diag(a, b) + Mult(a, b), d), 16:23))

h <- xtabs(Freq ~ ses + mental, Mental); names(dimnames(h)) <- c("a", "b"); d <- cells(h)
rc <- fitted_by(count ~ a + b + Mult(a, b), d); rows <- 10:15; columns <- 16:19
normalised <- function(at, w) getContrasts(rc, at, ref = w / sum(w), scaleRef = w / sum(w), scaleWeights = w)$qvframe[, 1:2]
scores <- function(r, c) as.list(rbind(normalised(rows, r), normalised(columns, c)))
link <- predict(rc, se.fit = TRUE)
X <- model.matrix(rc); contrast <- c(1, -1, -1, 1) %*% X[c(1, 2, 5, 6), ]
V$health <- c(stored(h), figures(rc), list(
  marginal = scores(as.vector(rowSums(h)) / sum(h), as.vector(colSums(h)) / sum(h)), uniform = scores(rep(1, 6), rep(1, 4)),
  link_se = unname(link$se.fit), leverage = unname(hatvalues(rc)), first_local_se = sqrt(drop(contrast %*% vcov(rc) %*% t(contrast))),
  uniform_g2 = deviance(fitted_by(count ~ a + b + as.integer(a):as.integer(b), d))))

e <- HairEyeColor; names(dimnames(e)) <- c("a", "b", "c"); dimnames(e)[1:2] <- list(1:4, 1:4); d <- cells(e)
V$hair <- c(stored(e), list(row_column = figures(fitted_by(count ~ a * c + b * c + Mult(a, b), d)),
  diagonals = figures(fitted_by(count ~ a * c + b * c + c:Diag(a, b), d))))
jsonlite::write_json(V, "square.json", auto_unbox = TRUE, digits = 11)
