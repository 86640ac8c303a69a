# Rscript estimators.R, in this folder, writes estimators.json: nls and lm on the Puromycin data (Treloar 1974),
# and principal-component estimation of a collinear Poisson regression by glm on the component scores.
d <- setNames(Puromycin[Puromycin$state == "treated", 1:2], c("x", "y"))
m <- nls(y ~ top * x / (half + x), d, c(half = 0.1, top = 200), nls.control(tol = 1e-8, minFactor = 1e-12))
table <- function(m) {
  s <- unname(coef(summary(m)))
  list(coef = s[, 1], se = s[, 2], p = s[, 4], loglik = c(logLik(m)), aic = AIC(m), rss = deviance(m))
}
out <- list(puromycin = d, nls = table(m), lm = table(lm(y ~ x, d)))

set.seed(5)
n <- 60
common <- rnorm(n)
e <- round(data.frame(a = common + rnorm(n, 0, 0.05), b = 10 * (common + rnorm(n, 0, 0.05)) + 50, c = rnorm(n)), 3)
e$y <- rpois(n, exp(1 + 0.5 * common - 0.3 * e$c))
tight <- glm.control(1e-14, 100)
full <- glm(y ~ a + b + c, poisson, e, control = tight)
x <- as.matrix(e[1:3])
moments <- cov.wt(x, fitted(full), cor = TRUE)
axes <- eigen(moments$cor)
back <- axes$vectors[, 1:2] / sqrt(diag(moments$cov))
reduced <- glm(e$y ~ I(x %*% back), poisson, control = tight)
map <- rbind(c(1, 0, 0), cbind(0, back))
out$collinear <- e
out$components <- list(eigenvalues = axes$values, coef = drop(map %*% coef(reduced)), deviance = deviance(reduced),
                       se = sqrt(diag(map %*% vcov(reduced) %*% t(map))), df = reduced$df.residual,
                       aic = AIC(reduced), fitted = unname(fitted(reduced)))
jsonlite::write_json(out, "estimators.json", digits = 12, auto_unbox = TRUE, dataframe = "columns")
