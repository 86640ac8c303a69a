# Makes rasch.json: run `Rscript rasch.R` in this folder.
Y <- as.matrix(read.csv("rasch_complete.csv")[-(1:2)]); M <- as.matrix(read.csv("rasch_missing.csv")[-(1:2)])
group <- read.csv("rasch_complete.csv")$group; V <- list(); k <- 8
cml <- function(Y) psychotools::raschmodel(Y, reltol = 1e-14, maxit = 1000)
m <- cml(Y); d <- as.numeric(psychotools::itempar(m)); A <- contr.sum(k)

# Joint ML is a binomial GLM with an effect for each person. Standard errors are from the expected information.
jml <- function(Y, link) {
  Y <- Y[rowSums(Y == 1, na.rm = TRUE) > 0 & rowSums(Y == 0, na.rm = TRUE) > 0, ]
  long <- na.omit(data.frame(y = c(Y), person = factor(c(row(Y))), item = c(col(Y)))); D <- -A[long$item, ]
  g <- glm(y ~ 0 + D + person, binomial(link), long, control = list(epsilon = 1e-15, maxit = 200))
  list(difficulty = drop(A %*% coef(g)[1:7]), se = sqrt(diag(A %*% vcov(g)[1:7, 1:7] %*% t(A))), loglik = as.numeric(logLik(g)))
}
V$jml <- list(logit = jml(M, "logit"), cloglog = jml(M, "cloglog"))

# Conditional ML is also a Poisson GLM of the 256 patterns with an effect for each raw score.
P <- as.matrix(expand.grid(rep(list(0:1), k))); score <- factor(rowSums(P))
counts <- function(Y) tabulate(Y %*% 2^(0:7) + 1, 256)
patterns <- function(n, D, o = 0 * n) glm(n ~ 0 + D + score + offset(o), poisson, control = list(epsilon = 1e-14, maxit = 200))
n <- counts(Y); full <- patterns(n, -P %*% A); B <- A[, -4]; B[, 3] <- A[, 3] + A[, 4]
a <- anova(patterns(n, -P %*% B), full, test = "Rao"); V$equal_3_4 <- list(lr = a$Deviance[2], score = a$Rao[2])
fall <- function(x) deviance(patterns(n, -P %*% A[, -1], -x * drop(P %*% A[, 1]))) - deviance(full) - qchisq(.95, 1)
V$profile_1 <- sapply(c(-1, 1), function(s) uniroot(fall, sort(d[1] + c(0, s)), tol = 1e-12)$root)
V$robust_se <- sqrt(diag(A %*% { # a person's score is the gap to the mean pattern with that raw score
  mu <- fitted(full); U <- (P - (rowsum(P * mu, score) / rowsum(mu, score)[, 1])[score, ]) %*% A
  bread <- solve(crossprod(U, mu * U)); bread %*% crossprod(U, n * U) %*% bread } %*% t(A)))

# The first item made so easy that everybody solves it: the finite end of its profile interval.
E <- Y; E[, 1] <- 1; e <- counts(E); C <- rbind(0, contr.sum(7))
limit <- cml(Y[, -1]); conditional <- function(x) -optim(rep(0, 6), function(b) {
  w <- exp(-P %*% (C %*% b + c(x, rep(0, 7)))); -sum(e * log(w / rowsum(w, score)[score, ])) }, method = "BFGS", control = list(reltol = 1e-15))$value
V$easy_upper <- uniroot(function(x) 2 * (as.numeric(logLik(limit)) - conditional(x)) - qchisq(.95, 1), c(-9, -3), tol = 1e-10)$root

erm <- eRm::RM(Y); pp <- eRm::person.parameter(erm); f <- eRm::itemfit(pp); g <- eRm::personfit(pp)
V$item_fit <- list(infit = f$i.infitMSQ, outfit = f$i.outfitMSQ, infit_t = f$i.infitZ, outfit_t = f$i.outfitZ)
V$person_fit <- list(infit = g$p.infitMSQ[1:10], outfit = g$p.outfitMSQ[1:10]); V$reliability <- eRm::SepRel(pp)$sep.rel
parts <- lapply(split(1:300, group), function(i) psychotools::itempar(cml(Y[i, ])))
V$wald_z <- (as.numeric(parts$a) - as.numeric(parts$b)) / sqrt(diag(vcov(parts$a)) + diag(vcov(parts$b)))
V$warm <- sapply(0:k, function(r) optimize(function(t) r * t - sum(log1p(exp(t - d))) + log(sum(dlogis(t - d))) / 2, c(-9, 9), maximum = TRUE, tol = 1e-10)$maximum)

# The posterior moments for each raw score, under the normal distribution that fits best given the difficulties.
moment <- function(r, p, n) integrate(function(t) t^n * exp(r * t - colSums(log1p(exp(outer(-d, t, "+"))))) * dnorm(t, p[1], p[2]), -15, 15, rel.tol = 1e-12)$value
p <- optim(c(0, 1), function(p) -sum(tabulate(rowSums(Y) + 1) * log(sapply(0:k, moment, p, 0))), control = list(reltol = 1e-15))$par
V$eap <- list(mean = sapply(0:k, moment, p, 1) / sapply(0:k, moment, p, 0))
V$eap$sd <- sqrt(sapply(0:k, moment, p, 2) / sapply(0:k, moment, p, 0) - V$eap$mean^2)

long <- na.omit(data.frame(y = c(M), person = c(row(M)), item = factor(c(col(M)))))
g <- lme4::glmer(y ~ 0 + item + (1 | person), long, binomial("probit"), nAGQ = 25, control = lme4::glmerControl("bobyqa", optCtrl = list(rhoend = 1e-9)))
V$mml_probit <- list(coef = c(-lme4::fixef(g), lme4::getME(g, "theta")), se = sqrt(diag(as.matrix(vcov(g)))), loglik = as.numeric(logLik(g)))
plain <- function(x) if (is.list(x)) lapply(x, plain) else unname(x)
jsonlite::write_json(plain(V), "rasch.json", digits = I(12), auto_unbox = TRUE)
