"""One module for each format, listed in `flimfast.io.formats`.

A module has ``read(path, options) -> Contents``, ``read_phasor(path, options) -> StoredPhasor``,
or both. One whose files may be of either kind also has ``holds_phasors(path) -> bool``.
"""
