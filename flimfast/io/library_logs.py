"""Keeping what a library logs while it reads a file, for the reader to judge."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def complaints(library: str) -> Iterator[list[logging.LogRecord]]:
    """Collect this thread's records of a library's logger, which then are not printed."""
    thread, kept = threading.get_ident(), []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            kept.append(record)
        return record.thread != thread

    logger = logging.getLogger(library)
    # Another thread may be going through the list, so it is replaced and not changed.
    with _CHANGING:
        logger.filters = [*logger.filters, keep]
    try:
        yield kept
    finally:
        with _CHANGING:
            logger.filters = [other for other in logger.filters if other is not keep]


_CHANGING = threading.Lock()
