"""JSON values in rows: plain when tiny, compressed when small, in side rows when large.

DynamoDB bills every update on the whole row, so a row that changes must not carry much.

A value's marks follow its JSON as a second zlib stream.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from typing import Any

from pynamodb.attributes import BinaryAttribute

from earmark.core.errors import EarmarkError
from earmark.storage.rows import Row
from earmark.values import jsontext
from earmark.values.codec.encoded import Encoded

PREFIX = "blob/"

_PLAIN, _COMPRESSED, _REFERENCE = b"j", b"z", b"r"
_PLAIN_BYTES = 256
_INLINE_BYTES = 4096
_CHUNK_BYTES = 350_000


class PayloadMissing(EarmarkError):
    """The side rows are gone, which happens only while their owner is being deleted."""


class Chunk(Row, discriminator="blob"):
    """A side row. It is keyed by its payload's content, so that writing it twice adds nothing."""

    data = BinaryAttribute(legacy_encoding=False)


def attribute(name: str) -> BinaryAttribute:
    return BinaryAttribute(attr_name=name, null=True, legacy_encoding=False)


def store(
    pk: str,
    value: Any,
    *,
    folder: str = "",
    ttl: int | None = None,
    put: Callable[[Chunk], object] = Chunk.put,
) -> bytes:
    """The bytes for a payload attribute of a row in partition `pk`. Writes side rows if it must.

    `value` is JSON, or an `Encoded`.
    """
    text, marks = _texts(value)
    if len(text) <= _PLAIN_BYTES and not marks:
        return _PLAIN + text
    packed = _packed(text, marks)
    if len(packed) <= _INLINE_BYTES:
        return _COMPRESSED + packed
    prefix = f"{PREFIX}{folder}/{hashlib.sha256(text + marks).hexdigest()[:32]}/"
    starts = range(0, len(packed), _CHUNK_BYTES)
    reference = _REFERENCE + jsontext.dump([prefix, len(starts), len(packed)])
    for number, start in enumerate(starts):
        put(Chunk(pk, f"{prefix}{number:04d}", data=packed[start : start + _CHUNK_BYTES], ttl=ttl))
    return reference


def inline(value: Any) -> bytes:
    """The bytes for a value that is known to fit its row, or is never stored."""
    text, marks = _texts(value)
    return _PLAIN + text if len(text) <= _PLAIN_BYTES and not marks else _COMPRESSED + _packed(text, marks)


def load(pk: str, stored: bytes | None, prefetched: dict[str, bytes] | None = None) -> Any:
    """The JSON again. `prefetched` holds side rows that the caller has read already, by sort key."""
    return load_encoded(pk, stored, prefetched).json


def load_encoded(pk: str, stored: bytes | None, prefetched: dict[str, bytes] | None = None) -> Encoded:
    if stored is None:
        return Encoded(None)
    tag, body = stored[:1], stored[1:]
    if tag == _PLAIN:
        return Encoded(json.loads(body))
    if tag == _REFERENCE:
        keys, chunks = side_rows(stored), prefetched or {}
        if not all(key in chunks for key in keys):
            chunks = {chunk.sk: chunk.data for chunk in Chunk.find_many([(pk, key) for key in keys])}
        if not all(key in chunks for key in keys):
            raise PayloadMissing("A payload's side rows are gone.")
        body = b"".join(chunks[key] for key in keys)
    stream = zlib.decompressobj()
    data = json.loads(stream.decompress(body))
    return Encoded(data, json.loads(zlib.decompress(stream.unused_data)) if stream.unused_data else {})


def remove(pk: str, stored: bytes | None) -> None:
    """Delete a payload's side rows, if it has any."""
    Row.remove_many((pk, sk) for sk in side_rows(stored))


def is_large(value: Any) -> bool:
    """Whether storing it may take side rows."""
    return sum(map(len, _texts(value))) > _INLINE_BYTES - 64


def size(stored: bytes) -> int:
    """The bytes that it takes, side rows included."""
    return len(stored) + (sum(json.loads(stored[1:])[2:]) if stored[:1] == _REFERENCE else 0)


def side_rows(stored: bytes | None) -> list[str]:
    if stored is None or stored[:1] != _REFERENCE:
        return []
    prefix, chunks = json.loads(stored[1:])[:2]
    return [f"{prefix}{number:04d}" for number in range(chunks)]


def _packed(text: bytes, marks: bytes) -> bytes:
    return zlib.compress(text) + (zlib.compress(marks) if marks else b"")


def _texts(value: Any) -> tuple[bytes, bytes]:
    if not isinstance(value, Encoded):
        return jsontext.dump(value), b""
    return jsontext.dump(value.json), jsontext.dump(value.marks) if value.marks else b""
