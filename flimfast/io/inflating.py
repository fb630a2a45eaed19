"""Unpacking a deflated stream straight into an array, never further than the array reaches."""

from __future__ import annotations

from typing import IO, Any, Literal

import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray

from flimfast.errors import InputError
from flimfast.io.limits import check_complete

_WRAPPERS = {
    "bare": igzip_lib.DECOMP_GZIP_NO_HDR,  # keeps a CRC-32, but expects no trailer
    "gzip": igzip_lib.DECOMP_GZIP,
    "zlib": igzip_lib.DECOMP_ZLIB,
}
_PIECE = 2**17  # stays in the cache between being unpacked and being copied


class Inflater:
    """The next `size` bytes of a file, as a stream that ISA-L unpacks."""

    def __init__(
        self, file: IO[bytes], size: int, wrapper: Literal["bare", "gzip", "zlib"]
    ) -> None:
        self._file, self._left = file, size
        self._stream = igzip_lib.IgzipDecompressor(flag=_WRAPPERS[wrapper])

    def fill(self, array: NDArray[Any]) -> NDArray[Any]:
        """Fill a contiguous array."""
        target = array.reshape(-1).view(np.uint8).data
        done = 0
        while done < len(target) and (piece := self._next(min(_PIECE, len(target) - done))):
            target[done : done + len(piece)] = piece
            done += len(piece)
        check_complete(done, len(target), "unpacked bytes")
        return array

    def finish(self, spare: int = 0) -> int:
        """Read to the end, which checks the stream's own checksum, and return that checksum."""
        while piece := self._next(_PIECE):
            spare -= len(piece)
            if spare < 0:
                raise InputError("The file is damaged: it holds more data than its header says.")
        if not self._stream.eof:
            raise InputError("The file is cut short: its checksum is missing. Copy it again.")
        return int(self._stream.crc)

    def _next(self, most: int) -> bytes:
        while not self._stream.eof:
            packed = self._file.read(min(_PIECE, self._left)) if self._stream.needs_input else b""
            self._left -= len(packed)
            starved = self._stream.needs_input and not packed
            if (piece := self._stream.decompress(packed, most)) or starved:
                return piece
        return b""
