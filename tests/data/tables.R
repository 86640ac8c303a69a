# Makes tables.json: run `Rscript tables.R` in this folder. Arrays are stored with the last axis fastest.
flat <- function(x) as.vector(aperm(unclass(x)))
stored <- function(x) list(shape = dim(x), counts = flat(x))
test <- function(x) list(statistic = unname(x$statistic), df = unname(x$parameter), p = x$p.value)
effects <- function(d) sapply(Filter(is.factor, d), function(x) "contr.sum", simplify = FALSE)
poisson_fit <- function(f, d) glm(f, poisson, d, contrasts = effects(d), control = list(epsilon = 1e-13, maxit = 100))
cells <- function(x) { d <- as.data.frame(aperm(x), responseName = "count"); d[c(rev(seq_along(dim(x))), ncol(d))] }
V <- list()

u <- UCBAdmissions; m <- mantelhaen.test(u, correct = FALSE)
logs <- apply(u, 3, function(x) log(x[1, 1] * x[2, 2] / x[1, 2] / x[2, 1])); w <- 1 / apply(1 / u, 3, sum)
V$admissions <- c(stored(u), list(cmh = test(m), common = unname(m$estimate), interval = as.vector(m$conf.int),
  cmh_corrected = test(mantelhaen.test(u)), woolf = sum(w * (logs - weighted.mean(logs, w))^2)))

h <- HairEyeColor; names(dimnames(h)) <- c("hair", "eye", "sex"); d <- cells(h)
mutual <- poisson_fit(count ~ hair + eye + sex, d); pairs <- poisson_fit(count ~ (hair + eye + sex)^2, d)
blocks <- function(x) unname(x[grep("^hair.:eye.$", names(x))])
reversed <- d; for (v in c("hair", "eye")) reversed[[v]] <- factor(d[[v]], rev(levels(d[[v]])))
last <- poisson_fit(count ~ (hair + eye + sex)^2, reversed); treatment <- glm(count ~ (hair + eye + sex)^2, poisson, d, epsilon = 1e-13)
V$hair <- c(stored(h), list(cmh = test(mantelhaen.test(h)),
  mutual = list(g2 = deviance(mutual), x2 = sum(resid(mutual, "pearson")^2), df = mutual$df.residual, adjusted = unname(rstandard(mutual, type = "pearson"))),
  pairs = list(g2 = deviance(pairs), df = pairs$df.residual, loglik = as.numeric(logLik(pairs)), fitted = unname(fitted(pairs)),
    coef = unname(coef(pairs)), se = unname(sqrt(diag(vcov(pairs)))), adjusted = unname(rstandard(pairs, type = "pearson")),
    last_hair_eye = unname(coef(summary(last))["hair1:eye1", 1:2]), first_local = unname(coef(summary(treatment))["hairBrown:eyeBlue", 1:2]),
    multinomial = dmultinom(d$count, prob = fitted(pairs), log = TRUE),
    by_sex = sum(sapply(split(seq_len(nrow(d)), d$sex), function(i) dmultinom(d$count[i], prob = fitted(pairs)[i], log = TRUE))))))

job <- matrix(c(1, 2, 1, 0, 3, 3, 6, 1, 10, 10, 14, 9, 6, 7, 12, 11), 4); small <- matrix(c(3, 1, 0, 1, 4, 2, 0, 2, 5, 2, 0, 1), 3)
tea <- matrix(c(3, 1, 1, 3), 2)
V$fisher <- list(job = c(stored(job), p = fisher.test(job)$p.value), small = c(stored(small), p = fisher.test(small)$p.value),
  tea_greater = fisher.test(tea, alternative = "greater")$p.value, wilson = as.vector(suppressWarnings(prop.test(3, 4, correct = FALSE))$conf.int))

o <- occupationalStatus; d <- cells(o); quasi <- poisson_fit(count ~ origin + destination, d[d$origin != d$destination, ])
V$mobility <- c(stored(o), list(g2 = deviance(quasi), df = quasi$df.residual, fitted = unname(fitted(quasi)), se = unname(sqrt(diag(vcov(quasi))))))

set.seed(1); x <- array(0, c(2, 3, 2, 3, 2), lapply(c(a = 2, b = 3, c = 2, d = 3, e = 2), seq_len)); d <- cells(as.table(x))
d$count <- with(lapply(d, as.integer), rpois(length(a), 20 * exp(.5 * (a == b) + .6 * (b == d) + .4 * (c == e) + .8 * (a == 1 & c == 1 & d == 1))))
chosen <- function(k) {
  s <- step(glm(count ~ ., poisson, d), list(lower = ~ a + b + c + d + e, upper = ~ a * b * c * d * e), k = k, trace = 0)
  list(terms = attr(terms(s), "term.labels"), g2 = deviance(s), df = s$df.residual)
}
V$search <- list(shape = dim(x), counts = d$count, aic = chosen(2), bic = chosen(log(sum(d$count))))
jsonlite::write_json(V, "tables.json", auto_unbox = TRUE, digits = 13)
