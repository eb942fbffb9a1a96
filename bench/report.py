"""Lays out the times as tables: pynet's best time, then each peer's time divided by it."""

SUBJECT = "pynet"


class Report:
    def __init__(self):
        self._tables = {}

    def add(self, title, row, column, contender, seconds):
        cell = self._tables.setdefault(title, {}).setdefault(row, {}).setdefault(column, {})
        cell[contender] = seconds

    def lines(self):
        for title, rows in self._tables.items():
            yield from ["", title, *_aligned(_grid(rows))]
        if self._tables:
            yield from ["", "A ratio is the peer's time / pynet's. < marks a faster peer."]


def _grid(rows):
    cells = [cell for row in rows.values() for cell in row.values()]
    peers = dict.fromkeys(name for cell in cells for name in cell if name != SUBJECT)
    columns = dict.fromkeys(column for row in rows.values() for column in row)
    grid = [["", *(text for column in columns for text in [column or SUBJECT, *peers])]]
    for name, row in rows.items():
        texts = (text for column in columns for text in _texts(row.get(column, {}), peers))
        grid.append([name, *texts])
    return grid


def _texts(seconds, peers):
    ours = seconds.get(SUBJECT)
    yield _duration(ours) if ours else "-"
    for peer in peers:
        if peer not in seconds:
            yield "-"
        elif ours is None:
            yield _duration(seconds[peer])
        else:
            ratio = round(seconds[peer] / ours, 2)
            yield f"{'< ' if ratio < 1 else ''}{ratio:.2f}×"


def _duration(seconds):
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _aligned(grid):
    first, *rest = (max(map(len, column)) for column in zip(*grid, strict=True))
    for name, *texts in grid:
        yield "  ".join([name.ljust(first), *map(str.rjust, texts, rest)])
