# Makes conditional_logit.json and its two data files: run `Rscript conditional_logit.R` in this folder.
library(survival)
results <- function(m) list(coef = coef(m), se = sqrt(diag(vcov(m))), loglik = m$loglik[2], null = m$loglik[1])
control <- coxph.control(eps = 1e-13, toler.chol = 1e-15, iter.max = 100); V <- list()

# A matched study with one case a set: Trichopoulos et al. (1976), from R's datasets.
d <- infert[c("stratum", "case", "spontaneous", "induced", "age", "education")]
write.csv(d, "infert.csv", row.names = FALSE)
m <- clogit(case ~ spontaneous + induced + strata(stratum), d, control = control)
V$matched <- c(results(m), list(score = m$score, wald = m$wald.test))
risk <- exp(predict(m, type = "lp")); V$matched$chances <- risk / ave(risk, d$stratum, FUN = sum)
V$matched$without_induced <- clogit(case ~ spontaneous + strata(stratum), d, control = control)$loglik[2]
# With one case a set, Breslow's likelihood is the exact one, and has scores and weights.
b <- clogit(case ~ spontaneous + induced + strata(stratum), d, method = "breslow", control = control)
U <- rowsum(residuals(b, "score"), d$stratum); V$matched$robust <- sqrt(diag(vcov(b) %*% crossprod(U) %*% vcov(b)))
G <- rowsum(U, 1:83 %/% 4); V$matched$clustered <- sqrt(diag(vcov(b) %*% crossprod(G) %*% vcov(b)) * 21 / 20)
at <- function(x) clogit(case ~ induced + offset(x * spontaneous) + strata(stratum), d, control = control)$loglik[2]
V$matched$profile <- sapply(c(-1, 1), function(s) uniroot(function(x) 2 * (m$loglik[2] - at(x)) - qchisq(.95, 1),
  sort(coef(m)[1] + c(0, 2 * s)), tol = 1e-11)$root)
V$offset <- results(clogit(case ~ induced + offset(spontaneous / 2) + strata(stratum), d, control = control))
# The same women in three large sets, of 12 to 120 rows, with up to 40 cases.
V$large <- results(clogit(case ~ spontaneous + induced + age + strata(education), d, control = control))

# A panel with up to five cases a child: Leach (2000), from MASS.
p <- MASS::bacteria[c("ID", "y", "week", "trt")]; write.csv(p, "bacteria.csv", row.names = FALSE)
V$panel <- results(clogit(y == "y" ~ week + I(week * (trt != "placebo")) + strata(ID), p, control = control))
V$panel$idle <- names(which(tapply(p$y, p$ID, function(y) length(unique(y)) == 1)))
plain <- function(x) if (is.list(x)) lapply(x, plain) else unname(x)
jsonlite::write_json(plain(V), "conditional_logit.json", digits = I(12), auto_unbox = TRUE)
