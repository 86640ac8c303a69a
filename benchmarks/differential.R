# R's fits of the problems that differential.py writes. Usage: Rscript differential.R problems.json out.json
suppressMessages({ library(jsonlite); library(MASS); library(ordinal); library(VGAM) })
arguments <- commandArgs(TRUE)
control <- glm.control(epsilon = 1e-13, maxit = 200)

loglog <- structure(list(
  linkfun = function(mu) -log(-log(mu)), linkinv = function(eta) pmin(pmax(exp(-exp(-eta)), 2e-16), 1 - 2e-16),
  mu.eta = function(eta) pmax(exp(-eta - exp(-eta)), 2e-16), valideta = function(eta) TRUE, name = "loglog"
), class = "link-glm")
families <- list(binomial = binomial, poisson = poisson, gaussian = gaussian, gamma = Gamma,
                 inverse_gaussian = inverse.gaussian)

fit_one <- function(p) {
  d <- as.data.frame(p$data, stringsAsFactors = TRUE)
  d <- droplevels(na.omit(d[rep(seq_len(nrow(d)), d$w), ]))  # frequency weights are repeated rows
  sums <- if (p$model == "loglinear") list(a = "contr.sum", b = "contr.sum", c = "contr.sum")
  X <- model.matrix(as.formula(paste("~", p$terms)), d, sums)
  decomposition <- qr(X, tol = 1e-11)
  kept <- sort(decomposition$pivot[seq_len(decomposition$rank)])
  X <- X[, kept, drop = FALSE]
  Z <- X[, -1, drop = FALSE]
  y <- d$y; off <- d$off; theta <- NULL
  if (p$model %in% c("multinomial", "sequential", "adjacent")) {
    y <- ordered(y)
    family <- switch(p$model, multinomial = multinomial(refLevel = 1), adjacent = acat(reverse = TRUE, parallel = TRUE),
                     sequential = sratio(parallel = TRUE))
    fit <- vglm(y ~ Z, family, offset = matrix(-off, length(y), nlevels(y) - 1), epsilon = 1e-12, maxit = 60)
    order <- if (p$model == "multinomial") order(seq_along(coef(fit)) %% 2 == 0) else seq_along(coef(fit))
    sign <- if (p$model == "multinomial") 1 else rep(c(1, -1), c(nlevels(y) - 1, ncol(Z)))
    return(list(coef = sign * coef(fit)[order], se = sqrt(diag(vcov(fit)))[order], llf = logLik(fit), kept = kept))
  }
  if (p$model == "cumulative") {
    fit <- clm(ordered(y) ~ Z + offset(off), link = p$link, control = list(gradTol = 1e-9))
  } else if (p$model == "negative_binomial") {
    fit <- glm.nb(y ~ 0 + X + offset(off), control = glm.control(epsilon = 1e-11, maxit = 40))
    theta <- fit$theta
  } else {
    if (p$model == "binomial") y <- cbind(y, d$n - y)
    family <- families[[if (p$model == "loglinear") "poisson" else p$model]]
    link <- switch(p$link, loglog = loglog, inverse_squared = "1/mu^2", p$link)
    family <- family(link)
    # Where glm finds no start of its own, it gets the one that a user would try.
    level <- family$linkfun(if (p$model == "binomial") sum(d$y) / sum(d$n) else mean(y)) - max(off)
    from <- function(start) glm(y ~ 0 + X + offset(off), family, start = start, control = control)
    fit <- tryCatch(from(NULL), error = function(e) from(c(level, rep(0, ncol(Z)))))
  }
  se <- tryCatch(sqrt(diag(vcov(fit))), error = function(e) NA * coef(fit))
  list(coef = coef(fit), se = se, llf = c(logLik(fit)), kept = kept, theta = theta)
}

results <- lapply(fromJSON(arguments[1], simplifyDataFrame = FALSE), function(p)
  tryCatch(suppressWarnings(fit_one(p)), error = function(e) list(error = conditionMessage(e))))
write_json(results, arguments[2], digits = I(17), na = "null", null = "null")
