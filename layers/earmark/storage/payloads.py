"""JSON values in rows: plain when tiny, compressed when small, and in an object when large.

A KB in a row costs a third of what an object does, and every update is billed on the whole row.

| First byte | Then                                                                    |
|------------|-------------------------------------------------------------------------|
| `j`        | The JSON                                                                |
| `c`        | Its size in four bytes; the JSON as a zlib stream; its marks as another |
| `o`        | Its size; the path of an object that has those streams                  |
| `z`, `r`   | From earlier formats: the streams, or the `side_rows` that have them    |
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from pynamodb.attributes import BinaryAttribute

from earmark.storage import folders, objects, side_rows
from earmark.storage.folders import Folder
from earmark.storage.objects import PayloadMissing as PayloadMissing
from earmark.storage.rows import FAILED_CALL, Row
from earmark.values import jsontext
from earmark.values.codec.encoded import Encoded

_PLAIN, _COMPRESSED, _OBJECT = b"j", b"c", b"o"
_HEADER_BYTES = 5
_PLAIN_BYTES = 256
_INLINE_BYTES = 3072
_INLINE_TEXT_BYTES = 64 * 1024
"""However well it compresses, so that reading a page of rows takes little memory."""
_NOTHING: Mapping[str, bytes] = MappingProxyType({})


class Packed:
    """A value that is ready to be stored. It is JSON, or an `Encoded`."""

    def __init__(self, value: Any) -> None:
        text, marks = _texts(value)
        self.size = len(text) + len(marks)
        self._is_plain = self.size <= _PLAIN_BYTES and not marks
        self.data = text if self._is_plain else zlib.compress(text) + (zlib.compress(marks) if marks else b"")
        self.is_large = len(self.data) > _INLINE_BYTES or self.size > _INLINE_TEXT_BYTES

    @property
    def inline(self) -> bytes:
        return _PLAIN + self.data if self._is_plain else _COMPRESSED + self.size.to_bytes(4) + self.data

    def store(self, folder: Folder, *, name: str = "", known: Mapping[str, bytes] = _NOTHING) -> bytes:
        """An object is named by its content, so none is written whose path is `known`."""
        if not self.is_large:
            return self.inline
        name = name or hashlib.sha256(self.data).hexdigest()[:24]
        if (path := f"{folder.name}/{name}") not in known:
            folder.put_object(name, self.data)
        return _OBJECT + self.size.to_bytes(4) + path.encode()


def attribute(name: str) -> BinaryAttribute:
    return BinaryAttribute(attr_name=name, null=True, legacy_encoding=False)


def store(pk: str, sk: str, value: Any, *, prefix: str = "") -> bytes:
    """The bytes for a payload attribute of a row that is no run's, and that is written next."""
    packed = Packed(value)
    return packed.store(Folder.new(pk, sk, prefix=prefix), name="value") if packed.is_large else packed.inline


def inline(value: Any) -> bytes:
    """The bytes for a value that is known to fit its row, or is never stored."""
    return Packed(value).inline


def load(pk: str, stored: bytes | None, at_hand: Mapping[str, bytes] = _NOTHING) -> Any:
    """The JSON again. `at_hand` holds objects that the caller has read already, by their paths."""
    return load_encoded(pk, stored, at_hand).json


def load_encoded(pk: str, stored: bytes | None, at_hand: Mapping[str, bytes] = _NOTHING) -> Encoded:
    if stored is None:
        return Encoded(None)
    tag = stored[:1]
    if tag == _PLAIN:
        return Encoded(json.loads(stored[1:]))
    if path := path_of(stored):
        data = at_hand.get(path) or objects.get(folders.key(pk, path))
    elif tag == side_rows.TAG:
        data = side_rows.read(pk, stored, at_hand)
    else:
        data = stored[_HEADER_BYTES if tag == _COMPRESSED else 1 :]
    stream = zlib.decompressobj()
    value = json.loads(stream.decompress(data))
    return Encoded(value, json.loads(zlib.decompress(stream.unused_data)) if stream.unused_data else {})


def remove(pk: str, stored: bytes | None) -> None:
    """Delete what a value takes outside its row, which alone named it. If that fails, a sweep will."""
    with suppress(*FAILED_CALL):
        objects.remove([folders.key(pk, path)] if (path := path_of(stored)) else [])
    Row.remove_many((pk, sk) for sk in side_rows.keys(stored))


def size(stored: bytes) -> int:
    """The bytes of its JSON and marks. For an earlier format, those that it takes."""
    if (tag := stored[:1]) in (_COMPRESSED, _OBJECT):
        return int.from_bytes(stored[1:_HEADER_BYTES])
    return side_rows.size(stored) if tag == side_rows.TAG else len(stored)


def path_of(stored: bytes | None) -> str | None:
    """That of its object, if it has one."""
    return stored[_HEADER_BYTES:].decode() if stored and stored[:1] == _OBJECT else None


def folder_of(stored: bytes | None) -> str | None:
    return (path := path_of(stored)) and path.partition("/")[0]


def is_inline(stored: bytes | None) -> bool:
    return stored is None or stored[:1] not in (_OBJECT, side_rows.TAG)


def _texts(value: Any) -> tuple[bytes, bytes]:
    if not isinstance(value, Encoded):
        return jsontext.dump(value), b""
    return jsontext.dump(value.json), jsontext.dump(value.marks) if value.marks else b""
