"""Where a journal's entries are stored: the newest in the run's head, and the older in pages.

Every append is one write of the head, on condition that it still has the id of this worker's last append.
That is the *fence*: of two workers on one run, the second to write loses, and stops.
"""

from collections.abc import Iterator, Mapping, Sequence

from pynamodb.attributes import BinaryAttribute, UnicodeAttribute
from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.runs import entries, heads
from earmark.runs.entries import Entry
from earmark.runs.heads import Head
from earmark.storage import payloads, tables
from earmark.storage.attributes import assign, optional
from earmark.storage.payloads import PayloadMissing
from earmark.storage.rows import Row

PREFIX = "log/"

_BILLED_BYTES = 1024
_LEAST_ROOM_BYTES = 400
_LAST_TAIL_BYTES = 4096
_PAGE_BYTES = 350_000
_FIRST_PAGE = f"{0:08x}."


class Page(Row, discriminator="page"):
    """It never changes. It counts if the head names it, or a page that counts does."""

    written_format = 3

    entries = BinaryAttribute(attr_name="log", legacy_encoding=False)
    previous = optional(UnicodeAttribute(attr_name="pg"))
    input = payloads.attribute("in")
    """The first page takes the run's input off the head, which is billed whole at every write."""


class Log:
    def __init__(self, head: Head, pages: Mapping[str, Page]) -> None:
        """`pages` are by sort key, and must have been read after the head."""
        self._head, self._last_page = head, head.last_page
        self._has_pages = head.last_page is not None
        """Also if the append that was to name them failed."""
        self._ids = [head.append_id]
        """That of the last append, and of each try since then that may have landed and can be made again."""
        chain: list[Page] = []
        while name := chain[-1].previous if chain else head.last_page:
            if (page := pages.get(_sort_key(head, name))) is None:
                raise PayloadMissing("A page of the journal is gone.")
            chain.append(page)
        self.stored = [entry for page in reversed(chain) for entry in entries.unpack(page.entries)]
        self._paged = len(self.stored)
        self._tail = entries.unpack(head.tail) if head.tail else []
        self.stored += self._tail
        self._input = chain[-1].input if chain else None

    @property
    def input(self) -> bytes | None:
        return self._input or self._head.input

    @property
    def length(self) -> int:
        return self._paged + len(self._tail)

    @property
    def fence(self) -> Condition:
        known = [id for id in self._ids if id]
        ours = Head.append_id.is_in(*known) if known else Head.append_id.does_not_exist()
        fence: Condition = ours & Head.state.is_in(*heads.RUNNING)
        return fence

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
    ) -> bool:
        """Store entries, and make other changes to the head in the same write. False if that is refused.

        With `unless_requested`, a request that an outsider has put on the head refuses it too.
        """
        tail, last_page, input = [*self._tail, *new], self._last_page, self._input
        packed = entries.pack(tail) if tail else None
        changes = list(actions)
        if packed and len(packed) > (_LAST_TAIL_BYTES if nearly_last else self._room_bytes()):
            if last_page is None:
                input = self.input
                changes.append(Head.input.remove())
            last_page, tail, packed = self._write_pages(tail, packed, input), [], None
        elif input and last_page is None:  # An earlier try may have taken it off.
            changes.append(Head.input.set(input))
        changes += [assign(Head.tail, packed), assign(Head.last_page, last_page)]
        self._input = input  # Before the write, which may land though it raises.
        if won := self._write(changes, unless_requested):
            self._paged += len(self._tail) + len(new) - len(tail)
            self._tail, self._last_page = tail, last_page
        return won

    def begin_anew(self, actions: Sequence[Action]) -> bool:
        """Empty the journal, in the write that restarts the run."""
        emptying = [Head.tail.remove(), Head.last_page.remove(), Head.unseen.remove()]
        return self._write([*actions, *emptying], unless_requested=True)

    def _write(self, actions: list[Action], unless_requested: bool) -> bool:
        head, mine = self._head, tables.bound().new_id(10)
        condition = self.fence & head.unchanged if unless_requested else self.fence
        # Such a write ends the wake. If it lands and its reply is lost, nothing may be appended behind it.
        self._ids += [] if unless_requested else [mine]
        head.change([*actions, Head.append_id.set(mine)], condition)
        if won := head.append_id == mine and not head.vanished:
            self._ids = [mine]
        return won

    def _room_bytes(self) -> int:
        """How long the tail may be before it makes each write of the head dearer than it must be."""
        head = self._head
        input_bytes = len(head.input or b"")
        rest = head.stored_bytes() - len(head.tail or b"") - input_bytes
        return -(-(rest + _LEAST_ROOM_BYTES) // _BILLED_BYTES) * _BILLED_BYTES - rest - input_bytes

    def _write_pages(self, new: list[Entry], packed: bytes, input: bytes | None) -> str:
        """Each has a key of its own, so one that a rival writes for the same position does no harm."""
        name, position, self._has_pages = self._last_page, self._paged, True
        for count, data in _in_pages(new, packed):
            previous, name = name, f"{position:08x}.{tables.bound().new_id(8)}"
            page = Page(self._head.pk, _sort_key(self._head, name), entries=data, previous=previous)
            page.input = None if previous else input
            page.put()
            position += count
        assert name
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


def _in_pages(some: list[Entry], packed: bytes) -> Iterator[tuple[int, bytes]]:
    if len(packed) <= _PAGE_BYTES:
        yield len(some), packed
        return
    for half in (some[: len(some) // 2], some[len(some) // 2 :]):
        yield from _in_pages(half, entries.pack(half))
