# Reference values for smooth terms, from mgcv. Run in this folder: Rscript smooths.R
library(mgcv)

data(birthwt, mcycle, package = "MASS")
air <- na.omit(airquality)
deaths <- data.frame(deaths = c(Seatbelts[, "DriversKilled"]), month = c(cycle(Seatbelts)), time = c(time(Seatbelts)))
birthwt$smoker <- factor(ifelse(birthwt$smoke == 1, "yes", "no"))
birthwt$race0 <- birthwt$race - 1
contraception <- read.csv("mixed_contraception.csv", stringsAsFactors = TRUE)
contraception$district <- factor(contraception$district)
contraception$children <- as.integer(contraception$livch)
write.csv(mcycle, "smooths_mcycle.csv", row.names = FALSE)
write.csv(air, "smooths_air.csv", row.names = FALSE)
write.csv(deaths, "smooths_deaths.csv", row.names = FALSE)

control <- list(epsilon = 1e-10, scale.est = "pearson", newton = list(conv.tol = 1e-8))
results <- function(formula, data, family, new, ...) {
  fit <- gam(formula, family, data, method = "REML", control = control, ...)
  table <- summary(fit)$s.table
  link <- predict(fit, new, se.fit = TRUE)
  terms <- predict(fit, new, type = "terms", se.fit = TRUE)
  first <- rownames(table)[1]
  list(
    edf = I(unname(table[, "edf"])), df = I(unname(table[, "Ref.df"])), statistic = I(unname(table[, 3])),
    pvalue = I(unname(table[, "p-value"])), total = sum(fit$edf), deviance = deviance(fit), scale = fit$sig2,
    new = new, link = unname(link$fit), se = unname(link$se.fit),
    curve = unname(terms$fit[, first]), curve_se = unname(terms$se.fit[, first])
  )
}

months <- data.frame(month = c(1, 6.5, 12, 14), time = c(1970, 1975, 1983.5, 1986))
cycle <- list(month = c(0.5, 12.5))
seasons <- deaths ~ s(time, bs = "cr") + s(month, bs = "cc", k = 8)
mothers <- data.frame(age = c(16, 25, 40), lwt = c(90, 130, 260), smoker = c("no", "yes", "no"))
days <- data.frame(Temp = c(60, 80, 95), Wind = c(4, 10, 18))
found <- list(
  gaussian = results(accel ~ s(times, bs = "cr", k = 20), mcycle, gaussian(), data.frame(times = c(0, 20, 31, 65))),
  poisson = results(seasons, deaths, poisson(), months, knots = cycle),
  quasipoisson = results(seasons, deaths, quasipoisson(), months, knots = cycle),
  negative_binomial = results(seasons, deaths, nb(), months, knots = cycle),
  weak_cycle = results(Temp ~ s(Day, bs = "cc"), air, gaussian(), data.frame(Day = c(1, 15))),
  gamma = results(Ozone ~ s(Temp, bs = "cr") + s(Wind, bs = "cr"), air, Gamma("log"), days),
  varying = results(Ozone ~ s(Temp, bs = "cr", by = Wind), air, gaussian(), days),
  binary = results(low ~ s(lwt, bs = "cr") + smoker + s(age, bs = "cr", by = smoker), birthwt, binomial(), mothers),
  multinomial = results(list(race0 ~ s(lwt, bs = "cr"), ~ s(lwt, bs = "cr")), birthwt, multinom(K = 2), mothers),
  mixed = results(
    I(use == "Y") ~ s(age, bs = "cr") + urban + s(district, bs = "re"), contraception, binomial(),
    data.frame(age = c(-10, 0, 15), urban = "Y", district = 1)
  ),
  ordinal = results(
    children ~ s(age, bs = "cr") + urban + s(district, bs = "re"), contraception, ocat(R = 4),
    data.frame(age = c(-10, 0, 15), urban = "Y", district = 1)
  )
)
writeLines(jsonlite::toJSON(found, digits = 9, auto_unbox = TRUE, dataframe = "columns"), "smooths.json")
