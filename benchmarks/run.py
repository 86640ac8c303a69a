"""Run the benchmarks, each in a process of its own, and write the tables of docs/performance.md.

`python benchmarks/run.py` runs all that need no GPU, `python benchmarks/run.py glm gpu` those named, and
`python benchmarks/run.py --write` none. A suite without a stored result keeps its table.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from harness import RESULTS, Row

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"


def duration(value):
    if value is None:
        return ""
    return f"{value:.3g} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"


def ratio(row):
    return min(row.peers.values()) / row.jaxcat if row.peers else float("inf")


def lead(row):
    if not row.peers:
        return ""
    return (f"{ratio(row):.2g}x" if ratio(row) < 10 else f"{ratio(row):.0f}x") + " **behind**" * (
        ratio(row) < 1
    )


def line(row):
    ranked = sorted(row.peers, key=row.peers.get)
    peers = "; ".join(f"{name} {duration(row.peers[name])}" for name in ranked)
    verdict = "" if row.target is None else f"{row.target:.3g}x" + " **missed**" * (ratio(row) < row.target)
    cells = [
        row.work,
        duration(row.jaxcat),
        duration(row.first),
        lead(row),
        verdict,
        peers,
        row.note,
    ]
    return "| " + " | ".join(cells) + " |"


def grid(rows):
    """A line for each work, with the warm time, the first call and the lead of each interface."""
    works, names = {}, list(dict.fromkeys(row.interface for row in rows))
    for row in rows:
        works.setdefault(row.work, []).append(row)
    lines = [
        f"| Work | {' | '.join(names)} | Fastest peer: arrays; formula |",
        "|---" * (len(names) + 2) + "|",
    ]
    for work, own in sorted(works.items(), key=lambda item: min(map(ratio, item[1]))):
        cells = [f"{duration(row.jaxcat)} ({duration(row.first)}) {lead(row)}".strip() for row in own]
        best = [min(row.peers.items(), key=lambda peer: peer[1]) for row in own if row.peers]
        remarks = [f"{name} {duration(time)}" for name, time in best] + [row.note for row in own if row.note]
        lines.append(f"| {work} | {' | '.join(cells)} | {'; '.join(dict.fromkeys(remarks))} |")
    return lines


def table(result):
    head = [
        "| Work | Warm | First call | Lead | Target | Peers, fastest first | Notes |",
        "|---|--:|--:|--:|--:|---|---|",
    ]
    rows = [Row(**row) for row in result["rows"]]
    lines = grid(rows) if rows[0].interface else [*head, *map(line, sorted(rows, key=ratio))]
    return "\n".join([*lines, "", result["machine"]])


def main(arguments):
    page = PAGE.read_text()
    suites = re.findall(r"<!-- (\w+) -->", page)
    for name in [] if arguments == ["--write"] else arguments or [name for name in suites if name != "gpu"]:
        subprocess.run([sys.executable, HERE / f"{name}.py"], check=True)
    for name in suites:
        if (path := RESULTS / f"{name}.json").exists():
            before, rest = page.split(f"<!-- {name} -->")
            after = rest[rest.index(f"<!-- /{name} -->") :]
            page = f"{before}<!-- {name} -->\n{table(json.loads(path.read_text()))}\n{after}"
    PAGE.write_text(page)


if __name__ == "__main__":
    main(sys.argv[1:])
