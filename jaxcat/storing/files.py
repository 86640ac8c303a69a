"""The bytes of a stored result, behind `pickle`, `save` and `jc.load`."""

import os
import pickle
import shutil
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcat.fitting.updating import Updating
from jaxcat.runtime.calls import Storable
from jaxcat.storing import again, format1
from jaxcat.storing.states import result_of, state_of
from jaxcat.storing.terms import StoringError, from_bytes, to_bytes

FORMAT = 2


def _restore(version: int, *parts: Any) -> Any:
    """The one name in a pickled result. Every format must keep it, with its version as first argument."""
    if version > FORMAT:
        raise StoringError(
            f"This fit is stored in format {version}, by a newer jaxcat. This one reads formats up to "
            f"{FORMAT}. Upgrade jaxcat."
        )
    checksum, state = parts
    if version != FORMAT or zlib.crc32(state) != checksum:
        raise StoringError("The stored fit is damaged: its checksum does not match. Use another copy of it.")
    return result_of(from_bytes(state))


_restore.__module__ = "jaxcat"


class _Stored:
    """A result as it is pickled."""

    def __init__(self, result: Any, data: bool = True, columns: Sequence[str] = ()) -> None:
        self.state = to_bytes(state_of(result, data, columns))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (FORMAT, zlib.crc32(self.state), self.state)


def _reduce(result: Any) -> tuple[Any, ...]:
    return _Stored(result).__reduce__()


def _save(result: Any, path: str | os.PathLike[str], data: bool, columns: Sequence[str]) -> None:
    stored, target = _Stored(result, data, columns), Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save the fit in.")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            pickle.dump(stored, file, 5)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


Storable._reduce, Storable._save = _reduce, _save
Updating._stored_recipe = again.recipe


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file that `save` or `pickle.dump` wrote, with this or an earlier jaxcat.

    Loading runs code that the file names, so open only files that you trust.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    Fit, Bootstrap or ManyFits
        What was stored.

    Examples
    --------
    >>> import tempfile
    >>> import jaxcat as jc
    >>> fit = jc.glm("count ~ tnf + ifn", jc.datasets.cell_differentiation(), "poisson")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/cells.fit")
    ...     jc.load(f"{folder}/cells.fit").names
    ['Intercept', 'tnf', 'ifn']
    """
    with open(path, "rb") as file:
        try:
            found = format1.Reader(file).load()
        except StoringError:
            raise
        except Exception as error:  # damage can show as any error
            raise StoringError(
                f"{os.fspath(path)!r} cannot be read: it is damaged, or is no stored fit "
                f"({type(error).__name__}: {error})."
            ) from error
    if not format1.holds_results(found):
        raise StoringError(f"{os.fspath(path)!r} holds a {type(found).__name__}, and no stored fit.")
    return format1.migrated(found)
