# Absorbed effects by fixest, on its `trade` data (Eurostat's Comext flows, as shipped with fixest) and on a
# simulated binary panel. Run in this folder; it writes absorbed.csv, absorbed_panel.csv and absorbed.json.
library(fixest)
data(trade)
d <- subset(trade, Year %in% c(2007, 2016) & Product %in% c(3, 11, 20))
d$millions <- round(d$Euros / 1e6)
d$dist_km <- round(d$dist_km)
d <- d[c("Origin", "Destination", "Product", "Year", "dist_km", "millions")]
write.csv(d, "absorbed.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("absorbed.csv")

set.seed(1)
p <- expand.grid(t = 1:30, id = 1:25)
p$x <- round(rnorm(nrow(p)) + p$id / 25, 2)
p$y <- rbinom(nrow(p), 1, plogis(0.7 * p$x + rnorm(25)[p$id] - 0.4))
p$y[p$id %in% c(1, 9)] <- 0
p$y[p$id == 5] <- 1
write.csv(p, "absorbed_panel.csv", row.names = FALSE)

plain <- ssc(adj = FALSE, cluster.adj = FALSE)
figures <- function(fit, cluster) list(
  estimate = unname(coef(fit)), llf = as.numeric(logLik(fit)),
  se = as.vector(se(fit, vcov = "iid", ssc = plain)),
  robust = as.vector(se(fit, vcov = "hetero", ssc = plain)),
  clustered = as.vector(se(fit, cluster = cluster)),
  fitted = head(fitted(fit), 20), left_out = fit$nobs_origin - fit$nobs
)
fit <- function(formula, data, family) feglm(formula, data, family, glm.tol = 1e-12, fixef.tol = 1e-11, glm.iter = 100)
gravity <- fit(millions ~ log(dist_km) | Origin + Destination + Product + Year, d, "poisson")
by_year <- fit(millions ~ log(dist_km) | Origin^Year + Destination^Year + Product, d, "poisson")
dummies <- function(formula) qr(model.matrix(formula, d))$rank
out <- list(
  gravity = c(figures(gravity, "Origin"), list(
    two_way = as.vector(se(gravity, cluster = c("Origin", "Destination"), ssc = ssc(adj = FALSE, cluster.df = "conventional"))),
    product = unname(fixef(gravity)$Product - fixef(gravity)$Product[1]),
    null_llf = as.numeric(logLik(fit(millions ~ 1 | Origin + Destination + Product + Year, d, "poisson"))),
    rank = dummies(~ Origin + Destination + factor(Product) + factor(Year))
  )),
  by_year = c(figures(by_year, "Origin"), list(
    rank = dummies(~ Origin:factor(Year) + Destination:factor(Year) + factor(Product))
  )),
  probit = figures(fit(y ~ x | id + t, p, binomial("probit")), "id")
)
jsonlite::write_json(out, "absorbed.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
