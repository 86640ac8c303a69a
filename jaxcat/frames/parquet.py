"""Parquet files as a source of batches. pyarrow finds the files and reads their Hive partitions."""

import glob
import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class ParquetPart(NamedTuple):
    """One file, and the columns that the names of its folders stand for, such as `year=2024`."""

    path: str
    partition: dict[str, Any]  # Arrow scalars

    def batches(self, size: int, columns: list[str] | None) -> Iterator[Any]:
        """Record batches with `columns`, or with all. Each file keeps its own types and categories."""
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.path, pre_buffer=False) as file:
            stored = file.schema_arrow.names
            wanted = None if columns is None else [name for name in columns if name in stored]
            for batch in file.iter_batches(size, columns=wanted):
                for name, value in self.partition.items():
                    if name not in stored:
                        batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch


def _matches(path: Path) -> tuple[Path, list[Path]]:
    """The folder below which partitions are read, and the files or folders that a path or pattern means."""
    if path.exists():
        return path if path.is_dir() else path.parent, [path]
    root = Path(*itertools.takewhile(lambda part: glob.escape(part) == part, path.parts))

    def is_private(found: Path) -> bool:  # as `_temporary` is, where a writer keeps its unfinished files
        return any(part.startswith("_") for part in found.relative_to(root).parts)

    found = map(Path, sorted(glob.glob(str(path), recursive=True)))
    return root, [each for each in found if is_private(path) or not is_private(each)]


def find_parts(paths: list[Any]) -> list[ParquetPart]:
    """The files that `paths` mean, each of which is a file, a folder or a pattern."""
    try:
        import pyarrow as pa
        import pyarrow.dataset as ds
        from pyarrow.fs import LocalFileSystem
    except ImportError as error:
        raise ImportError(
            "Parquet paths are read by pyarrow. Install it, or pass polars.scan_parquet(path)."
        ) from error

    roots, files = list[Path](), list[str]()
    for path in paths:
        root, matches = _matches(Path(os.path.abspath(path)))
        # Given a schema, pyarrow only lists the files. Those of "**" are listed once, not for each folder.
        found = dict.fromkeys(file for each in matches for file in ds.dataset(each, pa.schema([])).files)
        if not found:
            raise FileNotFoundError(f"There is no Parquet file at {os.fspath(path)!r}.")
        roots.append(root)
        files += found
    options = ds.FileSystemFactoryOptions(Path(os.path.commonpath(roots)).as_posix())
    options.partitioning_factory = ds.HivePartitioning.discover()
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), files, ds.ParquetFileFormat(), options)
    try:
        schema = factory.inspect_schemas()[-1]  # that of the partitions follows those of the files
        fragments = list(factory.finish(schema).get_fragments())
        for file in files:  # so that a stray or damaged one is named before the first pass
            ds.dataset(file)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f'{error} If there are other files beside the data, give a pattern such as "data/**/*.parquet".'
        ) from None
    keys = [ds.get_partition_keys(fragment.partition_expression) for fragment in fragments]
    columns = {
        field.name: _typed(pa.array([k.get(field.name) for k in keys], field.type)) for field in schema
    }
    return [
        ParquetPart(fragment.path, {name: column[i] for name, column in columns.items()})
        for i, fragment in enumerate(fragments)
    ]


def _typed(keys: Any) -> Any:
    """The values of a partition's key, of which pyarrow leaves booleans and fractions as text."""
    import pyarrow as pa

    if pa.types.is_string(keys.type):
        is_boolean = {str(key).lower() for key in keys.drop_null()} <= {"true", "false"}
        with suppress(pa.ArrowInvalid):
            return keys.cast(pa.bool_() if is_boolean else pa.float64())
    return keys
