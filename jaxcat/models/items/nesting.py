"""One item model inside another that has the same item functions, as Rasch's is inside the 2PL."""

from typing import Any

import numpy as np

from jaxcat.engine.conditioning import split_dependent
from jaxcat.inference.nulls import Null
from jaxcat.inference.same_data import check_same_data
from jaxcat.inference.submodels import complement
from jaxcat.models.items.solve import identifying_rows


def nested(large: Any, small: Any) -> Null | None:
    """The fit `small` as a restriction of `large`, read from how both fill their items' slots; or None."""
    big, little = large._model, small._model
    check_same_data(large, small)
    if big.choices.method != little.choices.method:
        raise ValueError('The fits are by different methods. Fit both by the same, such as method="mml".')
    if large.items != small.items or not np.array_equal(large._responses.codes, small._responses.codes):
        raise ValueError("The fits have different items or responses. Fit both to the same.")
    alike = big.items == little.items and big.population.density == little.population.density
    if not alike or large._shrunken or small._shrunken:
        return None
    # The last column is for the slots that no parameter moves. An item that is not finite has no say.
    ours, kept = big.ties[large._linkage.finite].reshape(-1, len(big.owner)), large._linkage.finite
    theirs = np.dstack([little.ties, little.origin - big.origin])[kept].reshape(len(ours), -1)
    embedding = np.linalg.lstsq(ours, theirs)[0].round(11)
    designs = [fit._optimum.likelihood.rows[1] for fit in (large, small)]
    (mine, its), (width, count) = (big.shared, little.shared), (design.shape[1] for design in designs)
    embedding[np.ix_(mine[:width], its[:count])] = loads = np.linalg.lstsq(*designs)[0]
    shapes = len(big.population.shapes)
    embedding[mine[width : width + shapes], its[count : count + shapes]] = 1.0
    if not (np.allclose(ours @ embedding, theirs) and np.allclose(designs[0] @ loads, designs[1])):
        return None
    matrix = complement(large, embedding[:, :-1])
    rows = np.vstack([fixed := identifying_rows(big, large._linkage, kept), matrix])
    matrix = matrix[~split_dependent(rows @ rows.T, 1e-11)[0][len(fixed) :]]
    return Null(large, matrix, matrix @ embedding[:, -1], known_maximum=small._optimum.value)
