# Beta regressions of the data of counts.R. Run here: Rscript betareg.R. It needs betareg and jsonlite.
suppressMessages({library(betareg); library(jsonlite)})
d <- read.csv("counts.csv")
each <- function(formula, ...) {
  m <- betareg(formula, d, ...)
  list(coef = unname(coef(m)), se = unname(sqrt(diag(vcov(m)))), llf = m$loglik,
       pearson = unname(residuals(m, "pearson")[1:5]), quantile = unname(residuals(m, "quantile")[1:5]))
}
write_json(list(plain = each(share ~ x + g), dispersed = each(share ~ x + g | z, link = "probit")),
           "betareg.json", digits = NA, auto_unbox = TRUE)
