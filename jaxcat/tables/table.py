"""`jc.Table`: a contingency table, and what can be said about it without fitting a model."""

import itertools
from typing import Any

from jaxcat.tables.hierarchy import Hierarchy, axes_of
from jaxcat.tables.methods.independence import Independence
from jaxcat.tables.methods.matched import Matched
from jaxcat.tables.methods.strata import Strata
from jaxcat.tables.methods.trends import Trends


class Table(Independence, Strata, Matched, Trends):
    """A contingency table with named variables and levels, in any number of dimensions.

    Two-way measures take a `row` and a `column` variable, and sum over any others. They set the first row
    against the second, and the event is the first column.

    Parameters
    ----------
    data : array, pandas crosstab or Series, or frame
        The counts, or a frame with one row a case, or one with a column of `counts`.
    axes : list or dict, optional
        The names of the variables, or a dict of each to its levels in order. By default they are a frame's
        columns, a crosstab's labels, or "a", "b", ...
    counts : str, optional
        The column of a frame that holds the counts.
    structural_zeros : optional
        The cells that cannot occur: a boolean array or crosstab, a list of cells as tuples of levels, or the
        name of a frame's boolean column.

    Attributes
    ----------
    counts : ndarray
        The counts, with an axis for each variable. They cannot be changed.
    levels : dict
        The levels of each variable, in order.
    structural_zeros : ndarray or None
        True in the cells that cannot occur.
    n_missing : int
        The rows of a frame that were left out for a missing level.

    Examples
    --------
    >>> import jaxcat as jc
    >>> table = jc.Table([[10, 20], [5, 40]], {"dose": ["high", "low"], "ill": ["yes", "no"]})
    >>> table.odds_ratio()
    Odds ratio of ill = yes, high against low: 4 (95% interval 1.205 to 13.28)
    """

    def collapsible(self, model: Any, over: Any, association: Any = None) -> bool:
        """Whether, under a hierarchical model, summing over some variables leaves an association as it is.

        The condition is sufficient: particular counts may collapse without it.

        Parameters
        ----------
        model : str, list of margins or LoglinearFit
            The model.
        over : str or list of str
            The variables to sum over.
        association : tuple of str, optional
            The variables of a term, usually two. Without it, the question is whether the model gives the
            same fit to the remaining variables before and after summing.

        Returns
        -------
        bool

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.collapsible("defendant*victim + victim*penalty", "victim", ("defendant", "penalty"))
        False
        """
        gone = axes_of(self.names, over)
        term = None if association is None else axes_of(self.names, association)
        if term is not None and set(term) & set(gone):
            raise ValueError("A variable of the association cannot be summed over. Name others in `over`.")
        return Hierarchy.of(model, self.names).collapsible(gone, term)

    def collapsibility(self, model: Any) -> Any:
        """For each variable, which associations summing over it alone keeps, and which it may distort.

        Parameters
        ----------
        model : str, list of margins or LoglinearFit
            A hierarchical model.

        Returns
        -------
        DataFrame
            The columns `collapsible`, `keeps`, `distorts` and `same_fit`, by the variable summed over.

        Examples
        --------
        >>> import jaxcat as jc
        >>> table = jc.Table.from_counts(jc.datasets.death_penalty())
        >>> table.collapsibility("defendant*victim + victim*penalty").loc["victim", "distorts"]
        ('defendant:penalty',)
        """
        import pandas as pd

        hierarchy, rows = Hierarchy.of(model, self.names), []
        for j in range(self.ndim):
            pairs = list(itertools.combinations([k for k in range(self.ndim) if k != j], 2))
            kept = [pair for pair in pairs if hierarchy.collapsible((j,), pair)]
            lost = [pair for pair in pairs if pair not in kept]
            labels = [tuple(map(hierarchy.label, group)) for group in (kept, lost)]
            rows.append((not lost, *labels, hierarchy.collapsible((j,))))
        index = pd.Index(self.names, name="summed over")
        return pd.DataFrame(rows, index, ["collapsible", "keeps", "distorts", "same_fit"])
