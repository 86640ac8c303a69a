"""For JAX's primitives, the axes along which each one works on every entry separately."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

CALLS = dict.fromkeys(("jit", "remat2", "composite"), "jaxpr") | {
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call", "closed_call", "call"), "call_jaxpr"),
    "custom_vmap_call": "call",
}
"""The primitives that only call a trace, and the setting that holds it."""

SIZES = {
    "broadcast_in_dim": ("shape",),
    "iota": ("shape",),
    "reshape": ("new_sizes",),
    "tile": ("reps",),
    "slice": ("limit_indices",),
    "dynamic_slice": ("slice_sizes",),
    "gather": ("slice_sizes",),
}
"""The settings that only repeat the shape of the result."""

COPIES = {"broadcast_in_dim", "squeeze", "transpose", "copy", "stop_gradient", "name", "device_put"}
"""The primitives whose result holds the entries of their argument."""

SCATTERS = {"scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"}

_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e bitcast_convert_type cbrt
    ceil clamp clz complex conj convert_element_type cos cosh digamma div eq eq_to erf erf_inv erfc exp exp2
    expm1 floor ge gt igamma igamma_grad_a igammac imag integer_pow is_finite le le_to lgamma log log1p log2
    logistic lt lt_to max min mul ne neg nextafter not one_minus_square or polygamma population_count pow real
    reduce_precision regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square sub tan tanh xor zeta
    sinpi cospi tanpi asinpi acospi atanpi atan2pi exp2m1 log2p1 fma fmuladd polynomial
    sharding_constraint reshard stack random_seed random_wrap random_unwrap random_split random_fold_in
    random_bits random_gamma threefry2x32
"""
# A slice, tile or split that changes the rows also changes their number, which the shapes show.
_ANY_AXIS = {*_ELEMENTWISE.split(), *COPIES, "slice", "dynamic_slice", "tile"}

_ALONG = {
    **dict.fromkeys(("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "argmax", "argmin"), "axes"),
    **dict.fromkeys(("reduce_and", "reduce_or", "reduce_xor"), "axes"),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"), "axis"),
    **dict.fromkeys(("split", "unstack", "top_k"), "axis"),
    **dict.fromkeys(("concatenate", "sort"), "dimension"),
    **dict.fromkeys(("rev", "reduce"), "dimensions"),
}
"""The primitives that work along the axes named by one setting."""

_TRAILING = dict.fromkeys(("cholesky", "lu", "qr", "eig", "eigh", "svd"), 2) | {"lu_pivots_to_permutation": 1}
"""The primitives that work on so many last axes."""

Axes = Sequence[int | None]


def _outside(axes: Axes, used: Collection[int]) -> bool:
    return not any(axis in used for axis in axes)


def _product(step: Any, axes: Axes) -> bool:
    contracted = step.params["dimension_numbers"][0]
    return all(axis not in own for axis, own in zip(axes, contracted, strict=True))


def _triangular_solve(step: Any, axes: Axes) -> bool:
    """Rows may be a batch of systems, or the right-hand sides of one."""
    last = step.invars[0].aval.ndim - 1
    return axes[0] not in (last - 1, last) and axes[1] != last - step.params["left_side"]


def _window(step: Any, axes: Axes) -> bool:
    keys = ("window_dimensions", "window_strides", "base_dilation", "padding")
    return axes[0] is not None and [step.params[key][axes[0]] for key in keys] == [1, 1, 1, (0, 0)]


def _gather(step: Any, axes: Axes) -> bool:
    (source, indices), numbers = axes, step.params["dimension_numbers"]
    if indices == step.invars[1].aval.ndim - 1:  # that axis holds the parts of one index
        return False
    if source is None or source in numbers.operand_batching_dims:
        return True
    return indices is None and step.params["slice_sizes"][source] == step.invars[0].aval.shape[source]


def _scatter(step: Any, axes: Axes) -> bool:
    (target, indices, updates), numbers = axes, step.params["dimension_numbers"]
    if target in numbers.operand_batching_dims:
        return True
    if target is None or indices is not None or updates not in numbers.update_window_dims:
        return False
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    windows = [axis for axis in range(step.invars[0].aval.ndim) if axis not in dropped]
    return windows[numbers.update_window_dims.index(updates)] == target


def _search(step: Any, axes: Axes) -> bool:
    """From JAX 0.12 on, `searchsorted` is one of the primitives that are an object."""
    search = step.params["_prim"]
    return type(search).__name__ == "SearchSorted" and axes[0] in (None, *range(search.batch_dims))


_RULES: dict[str, Callable[[Any, Axes], bool]] = {
    "call_hi_primitive": _search,
    "dot_general": _product,
    "triangular_solve": _triangular_solve,
    "gather": _gather,
    "pad": lambda step, axes: tuple(step.params["padding_config"][axes[0]]) == (0, 0, 0),
    "dynamic_update_slice": lambda step, axes: axes[0] == axes[1],
    "conv_general_dilated": lambda step, axes: (
        list(axes) == [step.params["dimension_numbers"].lhs_spec[0], None]
        and step.params["batch_group_count"] == 1
    ),
    "fft": lambda step, axes: axes[0] < step.invars[0].aval.ndim - len(step.params["fft_lengths"]),
    **dict.fromkeys(("reduce_window_sum", "reduce_window_max", "reduce_window_min"), _window),
    **dict.fromkeys(SCATTERS, _scatter),
}


def settings(step: Any) -> dict[str, Any]:
    """The settings of a step, apart from the sizes of its arrays."""
    sizes = SIZES.get(step.primitive.name, ())
    kept = {key: value for key, value in step.params.items() if key not in sizes}
    return kept | {key: repr(kept[key]) for key in kept.keys() & {"_prim"}}


def keeps_apart(step: Any, axes: Axes) -> bool:
    """Whether a step is known to keep rows apart and in order. `axes` has each input's rows, or None.

    The result is taken to have just one axis of rows, as long as those of the inputs.
    """
    name = step.primitive.name
    if name in _ALONG:
        along = step.params[_ALONG[name]]
        return _outside(axes, [along] if isinstance(along, int) else along)
    if name in _TRAILING:
        ndim = step.invars[0].aval.ndim
        return _outside(axes, range(ndim - _TRAILING[name], ndim))
    return name in _ANY_AXIS or (name in _RULES and _RULES[name](step, axes))


def picks_own_rows(step: Any, axes: Axes, column: int) -> bool:
    """Whether a gather or scatter uses the row numbers in that `column` of its indices on the rows."""
    numbers = step.params["dimension_numbers"]
    if axes[1] == step.invars[1].aval.ndim - 1:
        return False
    if step.primitive.name == "gather":
        return numbers.start_index_map[column] == axes[0] and step.params["slice_sizes"][axes[0]] == 1
    return numbers.scatter_dims_to_operand_dims[column] == axes[0] and axes[0] in numbers.inserted_window_dims
