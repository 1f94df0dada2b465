"""Where a journal's entries are stored: the newest in the head, older ones in pages, the oldest in objects.

Every append is one write of the head, on condition that it still has the id of this worker's last append.
That is the *fence*: of two workers on one run, the second to write loses, and stops.
"""

from collections.abc import Iterator, Mapping, Sequence

from pynamodb.attributes import BinaryAttribute, JSONAttribute, UnicodeAttribute
from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.runs import entries, heads
from earmark.runs.entries import Entry
from earmark.runs.heads import Head
from earmark.runs.values import Values
from earmark.storage import folders, objects, payloads, tables
from earmark.storage.attributes import assign, optional
from earmark.storage.payloads import PayloadMissing
from earmark.storage.rows import Row

PREFIX = "log/"
MERGE_BYTES = 24 * 1024
"""With this much in pages, an object costs less than keeping them and reading them at every wake."""
SEGMENT_BYTES = 256 * 1024
"""A smaller object is written anew with the next pages, since its old version costs less than a PUT."""

_BILLED_BYTES = 1024
_LEAST_ROOM_BYTES = 400
_LAST_TAIL_BYTES = 4096
_PAGE_BYTES = 350_000
_LARGEST_SEGMENT_BYTES = 4 * 1024 * 1024
_FIRST_PAGE = f"{0:08x}."


class Page(Row, discriminator="page"):
    """It never changes. It counts if the head names it, or a page that counts does."""

    written_format = 3

    entries = BinaryAttribute(attr_name="log", legacy_encoding=False)
    previous = optional(UnicodeAttribute(attr_name="pg"))
    input = payloads.attribute("in")
    """The first page takes the run's input off the head, which is billed whole at every write."""
    segments = optional(JSONAttribute(attr_name="seg"))
    """Of a first page that earlier ones were merged into: the objects that have their entries."""


class Log:
    def __init__(self, head: Head, pages: Mapping[str, Page], values: Values) -> None:
        """`pages` are by sort key, and must have been read after the head."""
        self._head, self._last_page, self._values = head, head.last_page, values
        self._has_pages = head.last_page is not None
        """Also if the append that was to name them failed."""
        self._ids = [head.append_id]
        """That of the last append, and of each try since then that may have landed and can be made again."""
        self.stream_length = head.stream_length or 0
        """As this worker has read or made it."""
        self._pages = dict(pages)
        """Those that were read or written, whether they count or not."""
        chain = self._chain()
        self._input = chain[0].input if chain else None
        self.stored: list[Entry] = []
        self._sealed: list[str] = []
        """The segments that will not be written anew."""
        self._sealed_length = 0
        for path, data in zip(paths := self.segments, values.read(paths), strict=True):
            self.stored += entries.unpack(data)
            if path != paths[-1] or len(data) >= SEGMENT_BYTES:
                self._sealed, self._sealed_length = [*self._sealed, path], len(self.stored)
        self.stored += [entry for page in chain for entry in entries.unpack(page.entries)]
        self._paged = len(self.stored)
        self.stored += entries.unpack(head.tail) if head.tail else []

    @property
    def input(self) -> bytes | None:
        return self._input or self._head.input

    @property
    def length(self) -> int:
        return len(self.stored)

    @property
    def segments(self) -> list[str]:
        return [path for page in self._chain()[:1] for path in page.segments or ()]

    @property
    def _tail(self) -> list[Entry]:
        return self.stored[self._paged :]

    @property
    def fence(self) -> Condition:
        known = [id for id in self._ids if id]
        ours = Head.append_id.is_in(*known) if known else Head.append_id.does_not_exist()
        fence: Condition = ours & Head.state.is_in(*heads.RUNNING)
        return fence

    @property
    def own_ids(self) -> tuple[str | None, ...]:
        return tuple(self._ids)

    @property
    def as_streamed(self) -> Condition:
        """No rival has written to the stream, where its chunks would stay unretracted."""
        length = self.stream_length
        return Head.stream_length == length if length else Head.stream_length.does_not_exist()

    @property
    def is_lost(self) -> bool:
        """Whether the head, as last seen, shows that another worker has the run."""
        head = self._head
        return head.vanished or not head.running or head.append_id not in self._ids

    def outgrows_head(self, new: Sequence[Entry]) -> bool:
        """Whether a last append of these would leave the run with pages."""
        return self._has_pages or len(entries.pack([*self._tail, *new])) > _LAST_TAIL_BYTES

    def append(
        self,
        new: Sequence[Entry],
        actions: Sequence[Action] = (),
        *,
        unless_requested: bool = False,
        nearly_last: bool = False,
        will_be_read: bool = False,
    ) -> bool:
        """Store entries, and make other changes to the head in the same write. False if that is refused.

        With `unless_requested`, a request that an outsider has put on the head refuses it too.
        With `will_be_read`, pages that are enough are merged. That must be the wake's last append.
        """
        tail, last_page, input = [*self._tail, *new], self._last_page, self._input
        packed = entries.pack(tail) if tail else None
        changes = list(actions)
        merges = (
            will_be_read and sum(map(Page.stored_bytes, self._chain()), len(packed or b"")) >= MERGE_BYTES
        )
        # Without entries the input stays on the head, where a keyed start may yet replace it.
        if merges or (packed and len(packed) > (_LAST_TAIL_BYTES if nearly_last else self._room_bytes())):
            if last_page is None:
                input = self.input
                changes.append(Head.input.remove())
            last_page = self._merge(new, input) if merges else self._write_pages(tail, input)
            tail, packed = [], None
        elif input and last_page is None:  # An earlier try may have taken it off.
            changes.append(Head.input.set(input))
        changes += [assign(Head.tail, packed), assign(Head.last_page, last_page)]
        self._input = input  # Before the write, which may land though it raises.
        if won := self._write(changes, unless_requested):
            self.stored += new
            self._paged, self._last_page = len(self.stored) - len(tail), last_page
        return won

    def remove_unnamed(self) -> None:
        """Delete the pages that do not count. Once this worker has appended, no rival can name one."""
        pk, counting, kept = self._head.pk, {page.sk for page in self._chain()}, self.segments
        unnamed = [page for sk, page in self._pages.items() if sk not in counting]
        paths = {path for page in unnamed for path in page.segments or () if path not in kept}
        objects.remove([folders.key(pk, path) for path in sorted(paths)])
        Page.remove_many((pk, page.sk) for page in unnamed)

    def begin_anew(self, actions: Sequence[Action]) -> bool:
        """Empty the journal, in the write that restarts the run."""
        emptying = [Head.tail.remove(), Head.last_page.remove(), Head.unseen.remove(), Head.settled.remove()]
        return self._write([*actions, *emptying], unless_requested=True)

    def _write(self, actions: list[Action], unless_requested: bool) -> bool:
        head, mine = self._head, tables.bound().new_id(10)
        as_read = head.unchanged & self.as_streamed
        condition = self.fence & as_read if unless_requested else self.fence
        # Such a write ends the wake. If it lands and its reply is lost, nothing may be appended behind it.
        self._ids += [] if unless_requested else [mine]
        head.change([*actions, Head.append_id.set(mine)], condition)
        if won := head.append_id == mine and not head.vanished:
            self._ids = [mine]
        return won

    def _chain(self) -> list[Page]:
        """The pages that count, from the first."""
        chain, name = [], self._last_page
        while name:
            if (page := self._pages.get(_sort_key(self._head, name))) is None:
                raise PayloadMissing("A page of the journal is gone.")
            chain.append(page)
            name = page.previous
        return chain[::-1]

    def _room_bytes(self) -> int:
        """How long the tail may be before it makes each write of the head dearer than it must be."""
        head = self._head
        input_bytes = len(head.input or b"")
        rest = head.stored_bytes() - len(head.tail or b"") - input_bytes
        return -(-(rest + _LEAST_ROOM_BYTES) // _BILLED_BYTES) * _BILLED_BYTES - rest - input_bytes

    def _write_pages(self, new: list[Entry], input: bytes | None) -> str:
        name, position = self._last_page, self._paged
        for count, data in _in_parts(new, _PAGE_BYTES):
            name = self._write_page(position, name, data, None if name else input)
            position += count
        assert name
        return name

    def _merge(self, new: Sequence[Entry], input: bytes | None) -> str:
        """Put all entries into objects, and write a first page that names them."""
        parts = _in_parts([*self.stored[self._sealed_length :], *new], _LARGEST_SEGMENT_BYTES)
        new_id = tables.bound().new_id
        paths = [self._values.folder.put_object(f"log-{new_id()}", data) for _, data in parts]
        return self._write_page(0, None, entries.pack([]), input, [*self._sealed, *paths])

    def _write_page(
        self,
        position: int,
        previous: str | None,
        data: bytes,
        input: bytes | None,
        segments: list[str] | None = None,
    ) -> str:
        """Each has a key of its own, so one that a rival writes for the same position does no harm."""
        name, self._has_pages = f"{position:08x}.{tables.bound().new_id(8)}", True
        page = Page(self._head.pk, _sort_key(self._head, name), entries=data, previous=previous)
        page.input, page.segments = input, segments
        self._pages[page.sk] = page
        page.put()
        return name


def read_input(head: Head) -> bytes | None:
    """For one who has only the head. Every try at a first page has the same input."""
    if head.last_page is None:
        return head.input
    first = next(Page.partition(head.pk, _sort_key(head, _FIRST_PAGE), page_size=1), None)
    if first is None:
        raise PayloadMissing("A page of the journal is gone.")
    return first.input


def _sort_key(head: Head, name: str) -> str:
    return f"{PREFIX}{head.incarnation}/{name}"


def _in_parts(some: list[Entry], most_bytes: int) -> Iterator[tuple[int, bytes]]:
    if len(packed := entries.pack(some)) <= most_bytes or len(some) == 1:
        yield len(some), packed
        return
    for half in (some[: len(some) // 2], some[len(some) // 2 :]):
        yield from _in_parts(half, most_bytes)
