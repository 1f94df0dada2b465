"""Fairness between tenants on the wake queue: one with many wakes waiting gets them back a page at a time.

SQS serves a FIFO queue oldest first, so it is fair only while it is short. Every wake's row is in the due
index, so setting a wake aside is just dropping it. The tenant's `Backlog` row says where in the index its
dropped wakes begin, and one *feed* message, which goes round the queue behind each page, sends the next.
Tenants take turns because their feed messages do.

All of this is hints about hints. A wake that it loses is resent like any other, and a spare one is harmless.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from pynamodb.attributes import UnicodeAttribute
from pynamodb.expressions.update import Action

from earmark import telemetry
from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import DAY, MINUTE, SECOND
from earmark.messaging import queues
from earmark.messaging.batches import Record
from earmark.messaging.messages import Feed, Wake
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.attributes import IntegerAttribute
from earmark.storage.due import Hit, Lane
from earmark.storage.rows import FAILED_CALL, NewerFormat, Row, tenant_of, ttl_at

LATE_MS = SECOND // 2
"""A wake that has waited this long may be in a backlog, and its row has had time to reach the index."""
SMALLEST_PAGE = 10
"""So many of a page, or at least one, are never set aside again, which is what makes every backlog end."""

_LARGEST_PAGE = 2000
_PAGE_MS = SECOND
"""A page is sized to last about this long."""
_FED_LATE_MS = 4 * _PAGE_MS
_SHORT_QUEUE = 20
_COUNT_LAGS_MS = MINUTE
_LATE_IN_A_ROW = 2
"""So many late wakes show a long queue, whatever its count says. One may have waited behind its own run."""
_SAMPLE_ROWS = 400
_SHARE_OF_SAMPLE = 5
"""A tenant with this many runs in a sample of one shard is over its share."""
_SAMPLE_LASTS_MS = SECOND
_QUICK_MS = 100
_ROW_LASTS_MS = 14 * DAY
_TENANTS_REMEMBERED = 1000
_TIME_DIGITS = 14


class Backlog(Row, discriminator="backlog"):
    """While it exists, each of the tenant's needs that comes after `position` will be sent a wake."""

    position = UnicodeAttribute(attr_name="place")
    page_position = UnicodeAttribute(attr_name="page_place")
    """Where the latest page began. Its wakes may still be in the queue."""
    page_size = IntegerAttribute()
    fed_at = IntegerAttribute()


@dataclass
class _Memory:
    """What lets a warm worker drop a burst's wakes without a call for each."""

    over_share: frozenset[str] = frozenset()
    sampled_at: int = 0
    usual_wake_ms: int = 0
    late_in_a_row: int = 0
    long_queue_at: int = 0
    positions: dict[str, tuple[str, int]] = field(default_factory=dict)
    """By tenant: its backlog's position, and when that was read."""

    def covers(self, tenant: str, position: str, sent_at: int) -> bool:
        """However old the reading, a need that was indexed by then and lay ahead has been fed, or will be."""
        fed_until, read_at = self.positions.get(tenant, (position, 0))
        return fed_until < position and sent_at + LATE_MS <= read_at


def set_aside(rt: Runtime, wake: Wake, record: Record) -> bool:
    """Whether to drop this wake, because its tenant's backlog will send it again."""
    late = rt.now() - record.sent_at >= (_FED_LATE_MS if wake.fed else LATE_MS)
    memory = _memory(rt)
    if not (wake.fed or wake.resent or record.receive_count > 1):
        memory.late_in_a_row = memory.late_in_a_row + 1 if late else 0
        if memory.late_in_a_row >= _LATE_IN_A_ROW:
            memory.long_queue_at = rt.now()
    if not late or wake.due_at is None or record.receive_count > 1:
        return False
    tenant, position = wake.tenant, _position(wake.due_at, wake.pk)
    try:
        if not memory.covers(tenant, position, record.sent_at):
            if rt.now() - memory.sampled_at >= _SAMPLE_LASTS_MS:
                memory.over_share = _over_share(rt, wake.due_at, quick=memory.usual_wake_ms < _QUICK_MS)
                memory.sampled_at = rt.now()
            if tenant not in memory.over_share:
                return False
            if len(memory.positions) >= _TENANTS_REMEMBERED:
                memory.positions.clear()
            read_at = rt.now()
            memory.positions[tenant] = _reach_back(rt, tenant, wake.due_at).position, read_at
    except (*FAILED_CALL, NewerFormat) as error:
        telemetry.log_failure("could not set a wake aside, so it is handled now", error)
    return memory.covers(tenant, position, record.sent_at)


def note_wake(rt: Runtime) -> None:
    """Take note of how long this invocation has spent on a wake."""
    memory = _memory(rt)
    memory.usual_wake_ms = (3 * memory.usual_wake_ms + rt.deadline.elapsed_ms) // 4


def feed(rt: Runtime, message: Feed) -> None:
    """Send the next page of a tenant's wakes, and behind it the message that asks for another."""
    backlog = Backlog.find(*_key(message.tenant))
    if backlog is None or backlog.write_id != message.write_id:
        return
    # A feed that has overtaken its page is back at once, and would double it as fast as it can go round.
    early_ms = backlog.fed_at + _PAGE_MS // 2 - rt.now() if backlog.page_size else 0
    if early_ms > 0:
        rt.clock.sleep(min(early_ms, _PAGE_MS // 2) / SECOND)
    now, size = rt.now(), _next_size(backlog, rt.now())
    page, more = _page(rt, backlog, size)
    # The position moves first. Of two copies of this message only one then sends the page.
    if more:
        actions: list[Action] = [
            Backlog.position.set(_position(page[-1].due_at, page[-1].pk)),
            Backlog.page_position.set(backlog.position),
            Backlog.page_size.set(size),
            Backlog.fed_at.set(now),
            Backlog.ttl.set(ttl_at(now + _ROW_LASTS_MS)),
        ]
        ours = backlog.change(actions, backlog.unchanged)
    else:
        # A lost reply makes the removal seem to have failed, and a page too many does no harm.
        ours = backlog.remove(backlog.unchanged) or not backlog.reload()
    if not ours:
        return
    runs = {hit.pk: hit.due_at for hit in page}
    # Its pages may also come faster than the workers take them, so what cannot be set aside would pile up.
    kept = 1 if early_ms > 0 else SMALLEST_PAGE
    wakes = [
        Wake(pk=pk, fed=True, due_at=due_at if number >= kept else None)
        for number, (pk, due_at) in enumerate(runs.items())
    ]
    queues.send_wakes(rt, wakes, message.write_id)
    if more:
        _send_feed(rt, backlog)


def not_set_aside(rt: Runtime) -> Callable[[str, list[Hit]], list[Hit]]:
    """For one tick's resending: gives those of a tenant's overdue needs that its backlog will not see to."""
    backlogs: dict[str, Backlog | None] = {}

    def select(tenant: str, hits: list[Hit]) -> list[Hit]:
        if tenant not in backlogs:
            backlogs[tenant] = None
            with suppress(*AWS_ERRORS, NewerFormat):  # The wakes are then resent, which is safe.
                backlogs[tenant] = found = Backlog.find(*_key(tenant))
                if found and rt.resend_at(found.fed_at) <= rt.now():  # Its feed message may be lost.
                    _send_feed(rt, found, resend=rt.now())
        backlog = backlogs[tenant]
        return [hit for hit in hits if not backlog or _position(hit.due_at, hit.pk) <= backlog.page_position]

    return select


def _memory(rt: Runtime) -> _Memory:
    memory: _Memory = rt.cache.setdefault(_Memory, _Memory())
    return memory


def _over_share(rt: Runtime, due_at: int, *, quick: bool) -> frozenset[str]:
    """The tenants with many wakes behind one whose row is due at `due_at`, going by one shard."""
    # The index also holds the runs that are executing, so only the queue can show that there is a backlog.
    was_long = rt.now() - _memory(rt).long_queue_at < _COUNT_LAGS_MS
    if not was_long and queues.waiting_wakes(rt) < _SHORT_QUEUE:
        return frozenset()
    sample = partial(due.sample, Lane.RESUME, rt.random.randrange(rt.settings.index_shards), _SAMPLE_ROWS)
    runs = Counter(map(tenant_of, {hit.pk for hit in sample(from_ms=due_at)}))
    # Dropping a wake takes an invocation too. With quick ones that is worth it only if somebody else waits.
    if quick and len(runs) == 1 and Backlog.find(*_key(*runs)) is None:
        ends = sample() + sample(newest=True)
        if all(tenant_of(hit.pk) in runs for hit in ends):
            return frozenset()
    return frozenset(tenant for tenant, count in runs.items() if count >= _SHARE_OF_SAMPLE)


def _reach_back(rt: Runtime, tenant: str, due_at: int) -> Backlog:
    """The tenant's backlog, begun or moved back if need be so that it holds what is due from `due_at` on."""
    position, now = _position(due_at, ""), rt.now()
    found = Backlog.find(*_key(tenant))
    if found and found.position <= position:
        return found
    backlog = Backlog(
        *_key(tenant),
        position=position,
        page_position=position,
        page_size=0,
        fed_at=now,
        ttl=ttl_at(now + _ROW_LASTS_MS),
    )
    further_on = Backlog.position > position
    if backlog.create(or_replace=further_on):
        _send_feed(rt, backlog)
        if found is None:
            telemetry.log.warning("the tenant is over its share of the workers, so its wakes are set aside")
    return backlog


def _next_size(backlog: Backlog, now_ms: int) -> int:
    """Scale the last page by how long it lasted. The constant evens out the pages of several tenants."""
    lasted_ms = max(now_ms - backlog.fed_at, _PAGE_MS // 2)
    return min(max(backlog.page_size * _PAGE_MS // lasted_ms + 2, SMALLEST_PAGE), _LARGEST_PAGE)


def _page(rt: Runtime, backlog: Backlog, size: int) -> tuple[list[Hit], bool]:
    """The next needs, and whether any is left. The index has no order within a millisecond, so this sorts."""
    hits = due.of_tenant(rt, Lane.RESUME, backlog.tenant, int(backlog.position[:_TIME_DIGITS]), size)
    page: list[Hit] = []
    for _, together in groupby(hits, key=lambda hit: hit.due_at):
        page += sorted(hit for hit in together if _position(hit.due_at, hit.pk) > backlog.position)
        if len(page) > size:
            return page[:size], True
    return page, False


def _send_feed(rt: Runtime, backlog: Backlog, *, resend: int = 0) -> None:
    queues.send_feed(rt, Feed(tenant=backlog.tenant, write_id=str(backlog.write_id)), resend=resend)


def _key(tenant: str) -> tuple[str, str]:
    return f"{tenant}/backlog", "wakes"


def _position(due_at: int, pk: str) -> str:
    return f"{due_at:0{_TIME_DIGITS}d}{pk}"
