# Rscript newcomer.R, in this folder, writes newcomer.json: natural splines, and a logit on one with clustered errors.
suppressMessages({library(splines); library(sandwich); library(jsonlite)})
set.seed(9)
d <- data.frame(x = round(rgamma(80, 4, 0.1), 1), g = rep(1:10, 8))
d$y <- rbinom(80, 1, plogis(sin(d$x / 15)))
new <- c(-10, min(d$x), 33, max(d$x), 200)
bases <- list(`df=1` = ns(d$x, df = 1), `df=4` = ns(d$x, df = 4), `knots=[50, 30]` = ns(d$x, knots = c(30, 50)))
m <- glm(y ~ ns(x, df = 3), binomial, d, control = glm.control(1e-14, 100))
write_json(list(
  data = as.list(d), new = new,
  bases = lapply(bases, function(b) matrix(predict(b, new), length(new))),
  coef = unname(coef(m)), clustered = unname(sqrt(diag(vcovCL(m, ~ g)))), link = unname(predict(m, data.frame(x = new)))
), "newcomer.json", digits = NA)
