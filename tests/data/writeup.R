# Makes writeup.json from inference.csv: run `Rscript writeup.R` in this folder.
suppressMessages({library(car); library(sandwich); library(ordinal); library(nnet); library(emmeans); library(jsonlite)})
d <- read.csv("inference.csv", stringsAsFactors = TRUE)
d$h <- factor(ifelse(d$site > 8, "v", "u"))
d$rating <- factor(d$grade + (d$count > 5) + (d$zeros > 3), ordered = TRUE)
tight <- glm.control(1e-14, 200)
fit <- function(f, family = binomial) {
  m <- do.call(glm, list(f, family, quote(d), control = tight))
  do.call(glm, list(f, family, quote(d), control = tight, start = coef(m)))
}
se <- function(v) unname(sqrt(diag(v)))
V <- list()

# Types II and III. The latter need contrasts that sum to zero.
f <- y ~ g * h * x + z
m <- fit(f)
V$type2 <- list(terms = rownames(Anova(m)), lr = Anova(m)[, 1], df = Anova(m)$Df, wald = Anova(m, test = "Wald")$Chisq,
  score_g = anova(fit(y ~ h * x + z), fit(y ~ h * x + z + g), test = "Rao")$Rao[2])
options(contrasts = c("contr.sum", "contr.poly"))
m <- fit(f)
o <- clm(factor(grade) ~ g * h, data = d)
V$type3 <- list(lr = Anova(m, type = 3)[, 1], wald = Anova(m, type = 3, test = "Wald")$Chisq[-1],
  ordinal = sapply(list(4:5, 6, 7:8), function(j) coef(o)[j] %*% solve(vcov(o)[j, j], coef(o)[j])),
  multinomial = Anova(multinom(factor(pmax(grade, 2)) ~ g * h, d, trace = FALSE, reltol = 1e-14, maxit = 500), type = 3)[, 1])
options(contrasts = c("contr.treatment", "contr.poly"))
linear <- lm(size ~ g * h + x, d)
V$type2$F <- head(Anova(linear)$`F value`, -1)

m <- fit(y ~ x + g)
a <- add1(m, ~ .^2 + z + log(t), test = "LRT")
V$add1 <- list(terms = rownames(a)[-1], statistic = a$LRT[-1], aic = a$AIC, score = add1(m, ~ .^2 + z + log(t), test = "Rao")$`Rao score`[-1])
s <- step(glm(count ~ z + h, poisson, d), ~ (x + z + g + h + dose)^2, trace = 0)
V$step <- list(steps = trimws(s$anova$Step[-1]), aic = s$anova$AIC)

# x = 2 z and dose = 0.1, as a model of its own.
m <- fit(count ~ I(x + z / 2) + g + offset(0.1 * dose), poisson)
V$constrained <- list(coef = unname(coef(m)), se = se(vcov(m)), aic = AIC(m), df = m$df.residual, hc0 = se(sandwich(m)),
  lr = deviance(m) - deviance(fit(count ~ x + z + dose + g, poisson)), null = m$null.deviance,
  g = drop1(m, test = "LRT")$LRT[3], score_g = drop1(m, test = "Rao")$`Rao score`[3])

m <- fit(y ~ x + z + g + dose + t)
h <- hatvalues(m)
V$influence <- list(vif = unname(vif(m)[, c(1, 3)]), hc2 = se(vcovHC(m, "HC2")), hc3 = se(vcovHC(m, "HC3")),
  dfbeta = unname((estfun(m) / (1 - h)) %*% vcov(m))[1:8, ], linear_dfbetas = unname(dfbetas(linear))[1:8, ],
  cluster_hc2 = se(vcovCL(linear, ~ site, type = "HC2")), cluster_hc3 = se(vcovCL(linear, ~ site, type = "HC3")))

V$thresholds <- lapply(list(
  list("rating", "equidistant"), list("rating", "symmetric"), list("factor(pmin(as.integer(rating), 5))", "symmetric")
), function(case) {
  m <- clm(as.formula(paste(case[[1]], "~ x + g")), data = d, threshold = case[[2]], control = list(gradTol = 1e-10))
  list(thresholds = c(m$Theta), beta = unname(m$beta), se = tail(se(vcov(m)), 3), aic = AIC(m))
})

figures <- function(e, ...) {
  s <- summary(e, infer = TRUE, ...)
  j <- match("SE", names(s))
  list(estimate = s[[j - 1]], se = s$SE, lower = s[[j + 2]], upper = s[[j + 3]], pvalue = s$p.value)
}
m <- fit(y ~ g * h + x * g + z)
e <- emmeans(m, ~ g | h)
counts <- fit(count ~ g + h + x + offset(log(t)), poisson)
ranked <- clm(factor(grade) ~ g + x, data = d)
V$emmeans <- list(
  link = figures(e), response = figures(e, type = "response", adjust = "none"),
  probit = figures(emmeans(fit(y ~ g + h + x, binomial("probit")), ~ g), type = "response", adjust = "bonferroni"),
  averaged = figures(emmeans(m, ~ g, regrid = "response")),
  odds_ratios = figures(pairs(emmeans(m, ~ g), reverse = TRUE), type = "response"),
  rates = figures(pairs(emmeans(counts, ~ g), reverse = TRUE), type = "response"),
  counts = figures(emmeans(counts, ~ g, offset = log(mean(d$t))), type = "response"),
  linear = figures(pairs(emmeans(linear, ~ g), reverse = TRUE)),
  trends = figures(pairs(emtrends(m, ~ g, "x"), reverse = TRUE)),
  interaction = figures(contrast(emmeans(m, ~ g * h), interaction = c("trt.vs.ctrl", "trt.vs.ctrl")), adjust = "none"),
  joint = test(contrast(emmeans(linear, ~ g), "consec"), joint = TRUE)$F.ratio,
  ordinal = figures(emmeans(ranked, ~ g, mode = "mean.class")))
for (adjust in c("tukey", "holm", "fdr", "bonferroni")) V$emmeans[[adjust]] <- figures(pairs(e, reverse = TRUE), adjust = adjust)

write_json(V, "writeup.json", digits = 12, auto_unbox = TRUE)
