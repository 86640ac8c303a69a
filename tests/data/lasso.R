# Lasso fits. Run here: Rscript lasso.R. It needs MASS, glmnet and jsonlite, and writes birthwt.csv too.
# The data are those of Hosmer and Lemeshow (1989), Applied Logistic Regression, as MASS has them.
suppressMessages({library(glmnet); library(jsonlite)})
d <- MASS::birthwt
n <- nrow(d)
d$fold <- rep(1:5, length.out = n)
d$size <- findInterval(d$bwt, c(2500, 3200))
write.csv(d, "birthwt.csv", row.names = FALSE, quote = FALSE)
x <- model.matrix(~ factor(race) + age + lwt + smoke + ptl + ht + ui, d)[, -1]
glmnet.control(fdev = 0, devmax = 1, epsnr = 1e-13, mxitnr = 500)

# glmnet's lambda is for an average row, and a strength is for all of them.
path <- function(y, ...) {
  fit <- glmnet(x, y, nlambda = 12, thresh = 1e-20, ...)
  list(strengths = n * fit$lambda, params = t(as.matrix(coef(fit))))
}
validated <- function(y, ...) {
  lambda <- exp(seq(log(0.15), log(0.002), length.out = 8))
  cv <- cv.glmnet(x, y, foldid = d$fold, lambda = lambda, thresh = 1e-20, ...)
  list(strengths = n * lambda, loss = cv$cvm, se = cv$cvsd, min = n * cv$lambda.min, one_se = n * cv$lambda.1se)
}
single <- function(y, strength, ...) as.vector(coef(glmnet(x, y, lambda = strength / n, thresh = 1e-20, ...)))

# For what glmnet lacks: proximal gradient ascent with momentum, on gradients by complex steps.
z <- scale(x) * sqrt(n / (n - 1))
solved <- function(loglik, start, groups, strength) {
  gradient <- function(b) sapply(seq_along(b), function(j) Im(loglik(b + 1e-30i * (seq_along(b) == j))) / 1e-30)
  rate <- 1 / 400
  cut <- rate * strength * (groups > 0) * sqrt(ave(groups, groups, FUN = length))
  b <- ahead <- start
  repeat {
    moved <- ahead + rate * gradient(ahead)
    new <- moved * pmax(1 - cut / sqrt(ave(moved^2, groups, FUN = sum)), 0)
    if (max(abs(new - ahead)) < 1e-13) return(new)
    ahead <- new + 0.6 * (new - b)
    b <- new
  }
}
logistic <- function(eta) 1 / (1 + exp(-eta))
logit <- function(b) { eta <- b[1] + z %*% b[-1]; sum(d$low * eta - log(1 + exp(eta))) }
cumulative <- function(b) {
  below <- cbind(0, logistic(b[1] - z %*% b[-(1:2)]), logistic(b[2] - z %*% b[-(1:2)]), 1)
  sum(log(below[cbind(1:n, d$size + 2)] - below[cbind(1:n, d$size + 1)]))
}
softmax <- function(b) {
  eta <- cbind(0, cbind(1, z) %*% matrix(b, ncol = 2))
  sum(eta[cbind(1:n, d$size + 1)] - log(rowSums(exp(eta))))
}
terms <- c(1, 1, 2:7)

set.seed(1)
wide <- matrix(round(rnorm(30 * 150) + rnorm(30), 2), 30)
outcome <- rbinom(30, 1, plogis(2 * wide[, 1] - 2 * wide[, 2]))
fit <- glmnet(wide, outcome, "binomial", nlambda = 6, thresh = 1e-22, maxit = 1e7)

write_json(list(
  logit = path(d$low, family = "binomial"),
  net = path(d$low, family = "binomial", alpha = 0.4),
  poisson = path(d$ftv, family = "poisson", offset = log(d$age)),
  unscaled = single(d$low, 4, family = "binomial", standardize = FALSE),
  probit = single(d$low, 8, family = binomial("probit")),
  gaussian = single(d$bwt, 10000),
  ridge = single(d$low, 20, family = "binomial", alpha = 0),
  cv = validated(d$low, family = "binomial"),
  cv_error = validated(d$low, family = "binomial", type.measure = "class"),
  sd = apply(x, 2, sd) * sqrt((n - 1) / n),
  group = solved(logit, rep(0, 9), c(0, terms), 9),
  ordinal = solved(cumulative, c(-1, 1, rep(0, 8)), c(0, 0, 1:8), 9),
  multinomial = solved(softmax, rep(0, 18), c(0, 1:8, 0, 9:16), 6),
  multinomial_group = solved(softmax, rep(0, 18), c(0, terms, 0, terms), 7),
  held_out = mean(unlist(lapply(1:5, function(k) {
    fit <- glm(low ~ x, binomial, d, subset = fold != k, epsilon = 1e-14)
    -dbinom(d$low, 1, plogis(cbind(1, x) %*% coef(fit)), log = TRUE)[d$fold == k]
  }))),
  wide = list(x = wide, y = outcome, strengths = 30 * fit$lambda, params = t(as.matrix(coef(fit))))
), "lasso.json", digits = 11, auto_unbox = TRUE)
