"""Keeps what was traced from some objects until one of their settings changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from pynet._recent import Recent
from pynet._revisions import Watch, trace_checked
from pynet.graph import tracing
from pynet.graph.repeating import Results

_Traced = TypeVar("_Traced")
_CACHED_TRACES = 32


class TraceCache:
    """A bounded cache that empties itself when the result of `settings()` changes.

    `sources()` returns the objects whose code is traced.
    """

    def __init__(self, settings: Callable[[], Hashable], sources: Callable[[], object]) -> None:
        self._settings, self._sources = settings, sources
        self._seen: Hashable = None
        self._watch = Watch()
        self._revision = -1
        self._entries: Recent[Any] = Recent(_CACHED_TRACES)
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceCache, (self._settings, self._sources)

    def notice_changes(self, quickly: bool = False) -> None:
        """Look for changes in place, which unlike assignments don't announce themselves."""
        if self._watch.has_changed(quickly):
            tracing.note_change()
            self._watch = Watch(self._sources())

    def get(
        self,
        key: Hashable,
        make: Callable[[], _Traced],
        results: Callable[[_Traced], Results] | None = None,
    ) -> _Traced:
        """Return the entry for a key, making it if there is none or it is out of date.

        Given a way to list its results, check that they would be the same another time.
        """
        up_to_date = self._revision == tracing.revision
        entry: _Traced | None = self._entries.get(key)
        if up_to_date and entry is not None:
            return entry
        with self._lock:
            self.notice_changes()
            revision = tracing.revision
            if self._entries and revision != self._revision and self._settings() != self._seen:
                self._entries.clear()
            if (entry := self._entries.get(key)) is None:
                entry = trace_checked(self._sources(), make, results) if results else make()
                self._entries.keep(key, entry)
                # Tracing builds layers, which changes them: look again.
                revision, settings = tracing.revision, self._settings()
                if settings != self._seen:
                    self._seen, self._watch = settings, Watch(self._sources())
            self._revision = revision
            return entry
