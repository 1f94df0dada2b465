"""The base of every stored row: consistent reads, and conditional writes that report whether they won."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Self, cast

from pynamodb.attributes import Attribute, DiscriminatorAttribute, UnicodeAttribute
from pynamodb.connection import TableConnection
from pynamodb.exceptions import PynamoDBException, TransactWriteError
from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action
from pynamodb.models import Model
from pynamodb.transactions import TransactWrite

from earmark.core import bounds, resources
from earmark.core.aws import AWS_ERRORS
from earmark.core.errors import EarmarkError
from earmark.storage import tables
from earmark.storage.attributes import IntegerAttribute, optional

FORMAT = 3
"""The highest that this version reads."""
SYSTEM = bounds.SYSTEM

_TRIES = 6
Key = tuple[str, str]


class NewerFormat(EarmarkError):
    """A later version of Earmark wrote this. It is left untouched, for that version to handle."""


class Contention(EarmarkError):
    """DynamoDB kept refusing a call that could yet succeed. Nothing is decided: try again later."""


FAILED_CALL = (*AWS_ERRORS, Contention)
"""A call that raises one of these may or may not have taken effect."""


class Row(Model):
    """A partition key is "tenant/kind/id". Attribute names are short: writes are billed by the KB."""

    table: ClassVar[resources.Table] = resources.STATE_TABLE
    written_format: ClassVar[int] = 1
    """Each kind of row is written in one format, also when an older one is changed."""

    pk = UnicodeAttribute(hash_key=True)
    sk = UnicodeAttribute(range_key=True)
    row_type = DiscriminatorAttribute(attr_name="type")
    format = IntegerAttribute(attr_name="v", default=1)
    write_id = optional(UnicodeAttribute(attr_name="w"))
    """New with each change of state. It is the row's version, and lets a writer recognise its own write."""
    ttl = optional(IntegerAttribute())
    """In seconds. DynamoDB deletes days late, so readers ask `expired`."""
    due_shard = optional(UnicodeAttribute())
    due_at = optional(IntegerAttribute())
    resends = optional(IntegerAttribute(attr_name="rs"))
    list_shard = optional(UnicodeAttribute())
    list_order = optional(UnicodeAttribute())

    vanished = False
    """Set when a write or a reload found that the row is no longer there."""

    @classmethod
    def _get_connection(cls) -> TableConnection:
        return tables.bound().tables[cls.table.name]

    @property
    def tenant(self) -> str:
        return tenant_of(self.pk)

    @property
    def shard(self) -> int:
        return zlib.crc32(f"{self.pk}/{self.sk}".encode()) % tables.bound().shards

    @property
    def unchanged(self) -> Condition:
        """The row is still in the state that this copy of it shows."""
        return Row.write_id == self.write_id

    @property
    def vacant(self) -> Condition:
        """Its key is free for a new row."""
        return Row.pk.does_not_exist()

    def expired(self, now_ms: int) -> bool:
        return self.ttl is not None and self.ttl * 1000 <= now_ms

    @classmethod
    def decode(cls, item: dict[str, Any], *kinds: type[Self]) -> Self:
        """As this class, or as the one of `kinds` that the item is. No other class is ever looked up.

        A base such as `Row` fits any item, and gives only its own attributes. Name it last.
        """
        check_format(item)
        kinds = kinds or (cls,)
        stored = next((kind for kind in kinds if _type_of(kind) in (item["type"]["S"], None)), None)
        if stored is None:
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"The row {item['pk']['S']} {item['sk']['S']} is no {expected}.")
        row: Self = object.__new__(stored)
        row.deserialize(item)
        return row

    def serialize(self, null_check: bool = True) -> dict[str, dict[str, Any]]:
        self.format = self.written_format
        return super().serialize(null_check)

    def stored_bytes(self) -> int:
        """About as many as DynamoDB bills."""
        values = ((name, *typed.values()) for name, typed in self.serialize(null_check=False).items())
        return sum(
            len(name) + len(value if isinstance(value, bytes) else str(value)) for name, value in values
        )

    def deserialize(self, attribute_values: dict[str, dict[str, Any]]) -> None:
        """Decode only the stored attributes. pynamodb walks all declared ones, which slows a long replay."""
        defaults, attributes = _layout(type(self))
        values = dict(defaults)
        for stored_name, typed in attribute_values.items():
            if stored_name in attributes and "NULL" not in typed:
                name, attribute = attributes[stored_name]
                values[name] = attribute.deserialize(attribute.get_value(typed))
        self.attribute_values = values  # At once, since a step's thread may be reading the head.

    @classmethod
    def find(cls, pk: str, sk: str, *kinds: type[Self]) -> Self | None:
        item = cls.find_item(pk, sk)
        return cls.decode(item, *kinds) if item else None

    @classmethod
    def find_item(cls, pk: str, sk: str) -> dict[str, Any] | None:
        return cls._get_connection().get_item(pk, sk, consistent_read=True).get("Item")

    @classmethod
    def find_many(cls, keys: Sequence[Key], *kinds: type[Self]) -> list[Self]:
        """Those of the rows that exist, in the order of the keys."""
        table = cls._get_connection()
        found: dict[Key, Self] = {}

        def read(batch: list[Any]) -> list[Any]:
            # pynamodb takes each key's value bare, and returns the unprocessed ones typed.
            reply = table.batch_get_item(batch, consistent_read=True)
            rows = [cls.decode(item, *kinds) for item in reply["Responses"].get(table.table_name, [])]
            found.update({(row.pk, row.sk): row for row in rows})
            rest = reply.get("UnprocessedKeys", {}).get(table.table_name, {}).get("Keys", [])
            return [{name: value["S"] for name, value in key.items()} for key in rest]

        _in_batches(read, dict.fromkeys(keys), 100)
        return [found[key] for key in keys if key in found]

    @classmethod
    def reload_many(cls, rows: Sequence[Self]) -> None:
        stored = {(row.pk, row.sk): row for row in cls.find_many([(row.pk, row.sk) for row in rows])}
        for row in rows:
            row.attribute_values = stored.get((row.pk, row.sk), row).attribute_values

    @classmethod
    def partition(cls, pk: str, prefix: str = "", *, page_size: int | None = None) -> Iterator[Self]:
        """The rows whose sort key starts with `prefix`, in order. Consistent, but no snapshot."""
        condition = Row.sk.startswith(prefix) if prefix else None
        for item in cls.items(pk, range_key_condition=condition, consistent_read=True, limit=page_size):
            yield cls.decode(item)

    @classmethod
    def pages(cls, hash_key: str, **query: Any) -> Iterator[dict[str, Any]]:
        """The raw pages of a query. A page may be empty and still not be the last."""
        start = None
        while True:
            page = cls._get_connection().query(hash_key, exclusive_start_key=start, **query)
            yield page
            if not (start := page.get("LastEvaluatedKey")):
                return

    @classmethod
    def items(cls, hash_key: str, **query: Any) -> Iterator[dict[str, Any]]:
        return (item for page in cls.pages(hash_key, **query) for item in page["Items"])

    @classmethod
    def remove_many(cls, keys: Iterable[Key]) -> None:
        remove_from(cls.table, keys)

    def create(self, *, or_replace: Condition | None = None) -> bool:
        """Write a new row. If another writer was first, load their row into this copy and return False."""
        absent = self.vacant
        self.write_id = mine = tables.bound().new_id()
        for _ in range(_TRIES):
            refused = _refusal_of(lambda: self.save(absent if or_replace is None else absent | or_replace))
            if refused is None:
                return True
            if self._show(refused):
                return self.write_id == mine
        raise Contention("A row kept appearing and disappearing.")

    def put(self) -> None:
        """Write the whole row, whatever was there."""
        self.write_id = tables.bound().new_id()
        _conditionally(self.save)

    def change(self, actions: list[Action], condition: Condition) -> bool:
        """Change the row's state if `condition` holds. Either way, this copy is then up to date.

        A write can succeed, lose its reply, and fail its own condition when the SDK repeats it.
        The write id tells that apart from losing.
        """
        mine = tables.bound().new_id()
        refused = self._update([*actions, Row.write_id.set(mine)], condition)
        return refused is None or (self._show(refused) and self.write_id == mine)

    def amend(self, actions: list[Action], condition: Condition) -> bool:
        """Update the row and keep its version. It is for bookkeeping, such as a due time."""
        return self._update(actions, condition) is None

    def remove(self, condition: Condition | None = None) -> bool:
        self.vanished = _conditionally(lambda: self.delete(condition))
        return self.vanished

    def reload(self) -> bool:
        return self._take(type(self).find(self.pk, self.sk))

    def _update(self, actions: list[Action], condition: Condition) -> PynamoDBException | None:
        return _refusal_of(lambda: self.update(_with_format(self, actions), Row.pk.exists() & condition))

    def _show(self, refused: PynamoDBException) -> bool:
        """Take the row that failed a write's condition from botocore's error, which pynamodb wraps twice."""
        item = cast(Any, refused.cause).__cause__.response.get("Item")
        return self._take(type(self).decode(item)) if item else self.reload()

    def _take(self, stored: Self | None) -> bool:
        self.vanished = stored is None
        if stored is not None:
            self.attribute_values = stored.attribute_values
        return stored is not None


class Transaction:
    """Writes that happen together or not at all. The rows given to it are not brought up to date."""

    def __init__(self) -> None:
        self._writes: list[Callable[[TransactWrite], None]] = []

    def create(self, row: Row, *, or_replace: Condition | None = None) -> Self:
        row.write_id = tables.bound().new_id()
        absent = row.vacant
        self._writes.append(lambda t: t.save(row, absent if or_replace is None else absent | or_replace))
        return self

    def create_all(self, rows: Iterable[Row]) -> Self:
        for row in rows:
            self.create(row)
        return self

    def extend(self, other: "Transaction") -> None:
        self._writes += other._writes  # noqa: SLF001

    def change(self, row: Row, actions: list[Action], condition: Condition) -> Self:
        return self.amend(row, [*actions, Row.write_id.set(tables.bound().new_id())], condition)

    def amend(self, row: Row, actions: list[Action], condition: Condition) -> Self:
        self._writes.append(lambda t: t.update(row, _with_format(row, actions), Row.pk.exists() & condition))
        return self

    def remove(self, row: Row, condition: Condition | None = None) -> Self:
        self._writes.append(lambda t: t.delete(row, condition))
        return self

    def commit(self) -> bool:
        """False if a condition failed.

        Every try carries one token, by which DynamoDB answers for a try whose reply was lost. Under
        a new token, a transaction that had landed would fail its own conditions.
        """
        connection, token = tables.bound().connection, tables.bound().new_id(32)

        def write() -> None:
            with TransactWrite(connection=connection, client_request_token=token) as transaction:
                for add in self._writes:
                    add(transaction)

        return _conditionally(write)


def check_format(item: dict[str, Any]) -> None:
    if int(item["v"]["N"]) > FORMAT:
        raise NewerFormat(f"A row has format {item['v']['N']}, and this version reads up to {FORMAT}.")


def remove_from(
    declared: resources.Table, keys: Iterable[Key], spent: Callable[[float], None] = lambda units: None
) -> None:
    """`spent` is told each call's write units, with those of the indexes."""
    table = tables.bound().tables[declared.name]

    def delete(batch: list[Any]) -> list[Any]:
        reply = table.batch_write_item(delete_items=batch)
        spent(sum(each["CapacityUnits"] for each in reply.get("ConsumedCapacity", [])))
        rest = reply.get("UnprocessedItems", {})
        keys = [request["DeleteRequest"]["Key"] for request in rest.get(table.table_name, [])]
        return [{name: value["S"] for name, value in key.items()} for key in keys]

    _in_batches(delete, keys, 25)


def tenant_of(pk: str) -> str:
    return pk.partition("/")[0]


def ttl_at(ms: int) -> int:
    return -(-ms // 1000)


def ttl_passed(now_ms: int) -> Condition:
    return Row.ttl <= now_ms // 1000


def _with_format(row: Row, actions: list[Action]) -> list[Action]:
    return actions if row.format >= row.written_format else [*actions, Row.format.set(row.written_format)]


@cache
def _type_of(kind: type[Row]) -> str | None:
    return Row.row_type.get_discriminator(kind)


@cache
def _layout(model: type[Row]) -> tuple[dict[str, Any], dict[str, tuple[str, Attribute[Any]]]]:
    """A model's default values, and its attributes by their stored names."""
    attributes = {
        attribute.attr_name: (name, attribute) for name, attribute in model.get_attributes().items()
    }
    del attributes["type"]  # The defaults have it. pynamodb would look it up among the imported classes.
    return model(_user_instantiated=False).attribute_values, attributes


def _conditionally(write: Callable[[], object]) -> bool:
    """Write, and say whether its condition held."""
    return _refusal_of(write) is None


def _refusal_of(write: Callable[[], object]) -> PynamoDBException | None:
    """Write, and return the error if its condition failed. The SDK retries no clash with a transaction."""
    for attempt in range(_TRIES):
        try:
            write()
        except PynamoDBException as error:
            # After a timeout there is no response, and pynamodb's property raises AttributeError.
            codes = {getattr(error, "cause_response_code", None)}
            if isinstance(error, TransactWriteError) and "TransactionCanceledException" in codes:
                codes |= {reason.code for reason in error.cancellation_reasons if reason}
            if codes & {"ConditionalCheckFailedException", "ConditionalCheckFailed"}:
                return error
            if not codes & _TRANSIENT:
                raise
            tables.bound().sleep(0.01 * 2**attempt)
        else:
            return None
    raise Contention("A write kept clashing with transactions, or being throttled inside one.")


_TRANSIENT = {
    "TransactionConflictException",
    "TransactionInProgressException",
    "TransactionConflict",
    "ThrottlingError",
    "ProvisionedThroughputExceeded",
}


def _in_batches(call: Callable[[list[Any]], list[Any]], keys: Iterable[Key], size: int) -> None:
    """Repeat `call`, which returns the keys still to do: a batch can fail in part with HTTP 200."""
    everything = [{"pk": pk, "sk": sk} for pk, sk in keys]
    for start in range(0, len(everything), size):
        batch, stalls = everything[start : start + size], 0
        while rest := call(batch):
            stalls = stalls + 1 if len(rest) == len(batch) else 0
            if stalls == _TRIES:
                raise Contention("A batch call made no progress.")
            tables.bound().sleep(0.01 * 2**stalls)
            batch = rest
