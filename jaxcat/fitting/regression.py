"""`jc.Regression`: a user's row function of linear predictors, on the engine's fast path."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcat.engine.design import Block, Term, own_slots, shared_slots
from jaxcat.engine.objective import Objective
from jaxcat.engine.outcomes import around, nonaffine
from jaxcat.engine.regression import RegressionLikelihood
from jaxcat.engine.rows import RowModel
from jaxcat.fitting.binding import StructuredLoglik
from jaxcat.fitting.parameters import Parameters
from jaxcat.fitting.predicting import Predicting
from jaxcat.fitting.setup import frozen_penalty, split_call, user_start
from jaxcat.frames.design import Design
from jaxcat.frames.prepare import prepare, split_formula
from jaxcat.inference.fitted import MissingHookError
from jaxcat.inference.prediction import Surface, predictor
from jaxcat.runtime.backend import Array, PyTree
from jaxcat.runtime.chunks import float64
from jaxcat.runtime.closures import detached
from jaxcat.runtime.freeze import Frozen, freeze
from jaxcat.runtime.row_functions import static
from jaxcat.solve.estimation import Problem, estimate
from jaxcat.solve.firth import with_firth

Slots = Any
"""Which slots make up `eta`: a number, an array of numbers, or a dict of those by predictor."""


def split_data(data: PyTree) -> tuple[PyTree, PyTree, dict[str, Array]]:
    """`X`, `y` and the other entries, from a dict with "X" and "y" or from a pair in either order."""
    if isinstance(data, Mapping) and {"X", "y"} <= set(data):
        return data["X"], data["y"], {key: value for key, value in data.items() if key not in ("X", "y")}
    if isinstance(data, tuple | list) and len(data) == 2:
        y_first = not isinstance(data[0], Mapping) and np.ndim(data[0]) == 1
        return (data[1], data[0], {}) if y_first else (data[0], data[1], {})
    raise TypeError('data must be a pair (X, y), or a dict with the keys "X" and "y".')


def dense_term(x: Array, index: Array, slots: Array, multiplier: float = 1.0) -> Term:
    """`x` times the coefficients at `index`: a vector for one slot, or a matrix with a column for each."""
    if x.ndim != 2 or index.shape[:1] != x.shape[1:]:
        raise ValueError(f"X has shape {x.shape}, which does not fit coefficients of shape {index.shape}.")
    columns = index[:, None] if index.ndim == 1 else index
    return Term(Block(x), columns, own_slots(np.ravel(slots).tolist(), multiplier))


@dataclass(frozen=True)
class Regression(StructuredLoglik):
    """A model given by `row(eta, y, **shape)`, the log-likelihood of one row.

    `eta` is that row's linear predictor, or a dict of several by name. `shape` maps further arguments to
    starting values. `mean(eta, **shape)` gives predictions, and the expected information where the score is
    linear in `y`; a finite `support` gives it for any model.

    Use `fit`, or use the object itself as a `loglik` for `jc.fit` and `jc.mle`. Then `data` is `(X, y)` or a
    dict with "X", "y" and perhaps "offset". With one `X`, `params` is its coefficients, or a dict of "beta"
    and the shapes. With a dict of designs, `params` has coefficients under the same keys, and the shapes.
    A matrix of coefficients makes its predictor a vector.

    >>> poisson = Regression(lambda eta, y: y * eta - jnp.exp(eta))
    >>> round(float(poisson.fit("y ~ 1", {"y": [2, 3, 7]}).params["Intercept"]), 4)  # log 4
    1.3863
    """

    row: Callable[..., Array]
    shape: Mapping[str, Any] = field(default_factory=dict)
    mean: Callable[..., Array] | None = None
    support: Any = None

    def _wrapped(self, function: Any, slots: Slots) -> Callable[..., Array]:
        """The user's `function` in the engine's form `(eta, shape, *rest)`."""
        fresh = detached(function)

        def wrapped(eta: Array, shape: Array, *rest: Array) -> Array:
            named = jax.tree.map(lambda s: eta[s] if np.ndim(s) == 0 else eta[s[0] : s[-1] + 1], slots)
            return jnp.asarray(fresh(named, *rest, **dict(zip(self.shape, shape, strict=True))), eta.dtype)

        return wrapped

    def _frozen(self, function: Any, slots: Slots, y: PyTree) -> Frozen:
        size = 1 + max(int(np.max(s)) for s in jax.tree.leaves(slots))
        row = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), y)
        return freeze(function, np.zeros(size), np.zeros(len(self.shape)), {"y": row})

    def _frozen_mean(self, slots: Slots, size: int) -> Frozen | None:
        if self.mean is None:
            return None
        mean = self._wrapped(self.mean, slots)
        return freeze(mean, np.zeros(size), np.zeros(len(self.shape)))

    def _by_mean(self, row: Any, size: int, dtype: Any) -> tuple[bool, tuple[int, ...]]:
        """Whether the row function takes whole responses only, and which scores are not affine in them."""
        start = jnp.asarray([getattr(value, "value", value) for value in self.shape.values()], float)

        def derivatives(y: Array) -> tuple[Array, Array]:
            values, parts = jax.vmap(jax.value_and_grad(row, (0, 1)), (None, None, 0))(
                jnp.full(size, 0.3), start, y
            )
            return values, jnp.concatenate(parts, axis=1)

        def probe() -> tuple[Array, Array]:
            y = jnp.array([0.0, 0.2, 1.0, 3.0])
            between = jnp.isfinite(derivatives(y.astype(dtype))[0][1]) & jnp.issubdtype(dtype, jnp.floating)
            return ~between, nonaffine(
                derivatives, y.astype(dtype), jnp.array([1.0, 0.3, 1.0, 1.0]) ** between
            )

        with jax.ensure_compile_time_eval():
            whole, mask = probe()
            return bool(whole), tuple(np.flatnonzero(mask).tolist())

    def _row_model(self, slots: Slots, y: PyTree) -> RowModel:
        row = self._wrapped(self.row, slots)
        loglik = self._frozen(lambda eta, shape, data: row(eta, shape, data["y"]), slots, y)
        if loglik.output.shape != ():
            raise ValueError(
                f"The row function sees one row and must return one number, but it returned shape "
                f"{loglik.output.shape}. Sum it, and pass anything with one entry a row as data."
            )
        size, bent = 1 + max(int(np.max(s)) for s in jax.tree.leaves(slots)), ()

        def over_support(eta: Array, shape: Array, data: PyTree) -> list[Any]:
            return [(jnp.exp(row(eta, shape, v)), {"y": v}) for v in jnp.asarray(self.support, y.dtype)]

        def over_mean(eta: Array, shape: Array, data: PyTree) -> list[Any]:
            mean = self._wrapped(self.mean, slots)(eta, shape)
            return [
                (p, {"y": v.astype(y.dtype)}) for p, v in (around(mean, True) if whole else [(1.0, mean)])
            ]

        outcomes = over_support if self.support is not None else None
        if outcomes is None and self.mean is not None and np.ndim(y) == 1:
            whole, bent = self._by_mean(row, size, y.dtype)  # type: ignore[assignment]
            outcomes = over_mean if set(range(size)) - set(bent) else None
        return RowModel(loglik, outcomes and self._frozen(outcomes, slots, y), size, nonaffine=bent)

    def likelihood(self, index: PyTree, size: int, data: PyTree) -> RegressionLikelihood:
        x, y, rest = split_data(data)
        several = isinstance(x, Mapping)
        designs, index = (
            dict(x) if several else {"beta": x},
            index if isinstance(index, Mapping) else {"beta": index},
        )
        if set(index) != {*designs, *self.shape} or set(rest) - {"offset"}:
            raise ValueError(
                f"The parameters must be {[*designs, *self.shape]}, not {list(index)}, and data "
                "may hold only X, y and offset."
            )
        slots, terms, count = {}, [], 0
        for name, design in designs.items():
            slots[name] = count if index[name].ndim == 1 else count + np.arange(index[name].shape[1])
            terms.append(dense_term(design, index[name], slots[name]))
            count += np.size(slots[name])
        offset = rest.get("offset")
        if offset is not None and offset.ndim == 1:
            offset = offset[:, None] * np.eye(count, dtype=offset.dtype)[0]
        shapes = tuple(int(index[name]) for name in self.shape)
        model = self._row_model(slots if several else slots["beta"], y)
        return RegressionLikelihood(model, tuple(terms), {"y": y}, size, shapes, offset)

    def layout(self, designs: Mapping[Any, Design]) -> tuple[Parameters, Slots]:
        parameters = Parameters()
        groups = {key: key if isinstance(key, tuple) else (key,) for key in designs}
        slots = {
            name: j
            for j, name in enumerate(dict.fromkeys(name for group in groups.values() for name in group))
        }
        for key, design in designs.items():
            prefix = "" if key is None else "+".join(groups[key]) + ":"
            shared = (
                design.without_intercept()
                if set(groups[key]) & set(designs) and len(groups[key]) > 1
                else design
            )
            parameters.add_design(shared, key, shared_slots([slots[name] for name in groups[key]]), prefix)
        parameters.add_shapes(self.shape)
        return parameters, 0 if None in designs else slots

    def fit(
        self,
        formula: Any,
        data: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        penalty: Callable[[Array], Array] | None = None,
        firth: bool = False,
        information: str = "observed",
        optimizer: Any = "newton",
        start: Any = None,
        max_iter: int = 300,
    ) -> "RegressionFit":
        """Fit to `(formula, frame)` or `(y, X)`. Several predictors take a dict of formulas or of designs.

        One formula names the response. A key that is a tuple of names adds the same coefficients to all
        those predictors. `offset` goes to the first predictor. A categorical response arrives as codes.
        """
        if isinstance(formula, Mapping):
            sides = {key: split_formula(text) for key, text in formula.items()}
            responses = {left for left, _ in sides.values()} - {None}
            if len(responses) != 1:
                raise ValueError(
                    'Exactly one response must stand left of a "~", as in {"mean": "y ~ x", "log_sd": "~ g"}.'
                )
            response, predictors, frame = (
                responses.pop(),
                {key: right for key, (_, right) in sides.items()},
                data,
            )
        else:
            response, predictors, frame = split_call(formula, data)
        predictors = predictors if isinstance(predictors, Mapping) else {None: predictors}
        prepared = prepare(response, predictors, frame, weights=weights, columns={"offset": offset})
        parameters, slots = self.layout(prepared.designs)
        (theta, constraints), table = parameters.start(), parameters.table()
        with float64():
            y = (
                prepared.response.numeric()
                if prepared.response.is_numeric
                else prepared.response.categories()[0]
            )
            try:
                model = self._row_model(slots, y)
            except TypeError:  # it may index with the response
                if (y != np.rint(y)).any():
                    raise
                model = self._row_model(slots, y := y.astype(np.int64))
            likelihood = _bound(model, parameters, {"y": y}, prepared.columns, prepared.weights)
            mean = self._frozen_mean(slots, model.slots)
            theta = theta if start is None else user_start(start, theta, table.names)
            shrinkage = frozen_penalty(penalty, theta, lambda theta: theta, table)
            objective = Objective(likelihood, constraints, shrinkage)
            problem = Problem(objective, theta, table, information, optimizer, max_iter)
            problem = with_firth(problem) if firth else problem
        name = getattr(self.row, "__name__", "row function").strip("<>")
        title = f"Regression of {prepared.response.name}: {name}"
        result = RegressionFit(
            problem,
            estimate(problem),
            title,
            prepared,
            _model=self,
            _mean=mean,
            _slots=slots,
        )
        result._announce()
        return result


def _bound(
    model: RowModel, parameters: Parameters, data: Any, columns: Mapping[str, Array], weights: Array
) -> RegressionLikelihood:
    offset = np.outer(columns["offset"], np.eye(model.slots)[0]) if "offset" in columns else None
    return RegressionLikelihood(
        model, tuple(parameters.terms), data, len(parameters.rows), tuple(parameters.shapes), offset, weights
    )


def _without_data(function: Frozen, eta: Array, shape: Array, data: PyTree) -> Array:
    return function(eta, shape)


@dataclass(eq=False, repr=False)
class RegressionFit(Predicting):
    """The fit of a `Regression`. `mean` is its mean as a frozen row function, and `slots` lays out `eta`."""

    _model: Regression = field(kw_only=True)
    _mean: Frozen | None = field(kw_only=True)
    _slots: Slots = field(kw_only=True)

    def _surface(self, kind: str = "response") -> Surface:
        def terms(designs: Mapping[Any, Design]) -> list[Term]:
            return self._model.layout(designs)[0].terms

        names = list(self._slots) if isinstance(self._slots, dict) else None
        if kind == "link":
            return Surface(self, static(predictor), terms, len(names or [0]), names)
        if kind != "response":
            raise ValueError(f'kind must be "response" or "link", not {kind!r}.')
        if self._mean is None:
            raise MissingHookError(
                'This needs the mean of the response. Give jc.Regression a mean=, or use kind="link".'
            )
        labels = None if self._mean.output.shape == () else range(self._mean.output.size)
        return Surface(self, static(_without_data, self._mean), terms, len(names or [0]), labels)

    def residuals(self, kind: str = "response") -> Any:
        """The response less its `mean`, with one row for each row given."""
        if kind != "response":
            raise MissingHookError(f'A Regression has "response" residuals. For {kind!r} use a jc.Family.')
        assert self._prepared is not None
        function, likelihood = self._surface().function, self._likelihood
        mean = likelihood.map_rows(function, self._optimum.theta).T.squeeze()
        return self._prepared.rows.align(likelihood.data["y"] - mean)
