# Design-based errors. Run here: Rscript survey.R. It needs survey and jsonlite, and writes survey.csv too.
suppressMessages({library(survey); library(jsonlite)})
set.seed(2)
n <- 240
d <- data.frame(stratum = rep(1:4, c(40, 50, 60, 90)), psu = sample(1:6, n, TRUE), x = round(rnorm(n), 3),
                g = sample(c("a", "b"), n, TRUE))
latent <- d$x + 0.5 * (d$g == "b") + rnorm(24)[6 * d$stratum + d$psu - 6] / 2
d$w <- round(100 * d$stratum * runif(n, 0.5, 2), 1)
d$y <- rbinom(n, 1, plogis(latent))
d$k <- rpois(n, exp(latent / 2))
d$amount <- round(rgamma(n, 2, 2 / exp(latent / 2)), 4)
d$grade <- findInterval(latent + rlogis(n), c(-0.5, 1))
d$school <- 6 * d$stratum + d$psu
write.csv(d, "survey.csv", row.names = FALSE, quote = FALSE)

designs <- list(
  rows = svydesign(~1, weights = ~w, data = d),
  strata = svydesign(~1, strata = ~stratum, weights = ~w, data = d),
  clusters = svydesign(~school, weights = ~w, data = d),
  both = svydesign(~psu, strata = ~stratum, weights = ~w, data = d, nest = TRUE)
)
each <- function(design) {
  glm_of <- function(formula, family) {
    m <- svyglm(formula, design, family = family, control = glm.control(1e-14, 100))
    list(coef = unname(coef(m)), se = unname(SE(m)), p = unname(coef(summary(m, df.resid = degf(design)))[, 4]))
  }
  ordinal <- svyolr(factor(grade) ~ x + g, design, control = list(reltol = 1e-15))
  list(df = degf(design), binomial = glm_of(y ~ x + g, quasibinomial), poisson = glm_of(k ~ x + g, quasipoisson),
       gamma = glm_of(amount ~ x + g, Gamma("log")), gaussian = glm_of(amount ~ x + g, gaussian),
       ordinal = list(coef = unname(coef(ordinal)[c(3, 4, 1, 2)]), se = unname(SE(ordinal)[c(3, 4, 1, 2)])))
}
write_json(lapply(designs, each), "survey.json", digits = NA, auto_unbox = TRUE)
