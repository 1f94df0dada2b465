"""Creates the declared resources on an emulator, keeping those that are there already."""

import json
from contextlib import suppress
from typing import Any

from botocore.exceptions import ClientError

from earmark.core import resources
from earmark.core.aws import Aws
from earmark.core.resources import Function, Queue, QueueTrigger
from earmark.core.settings import variable


def provision(aws: Aws, prefix: str = "earmark") -> dict[str, str]:
    """Returns the environment variables that tell the handlers where things are."""
    locations = {table.setting: _table(aws, table, f"{prefix}-{table.name}") for table in resources.TABLES}
    locations |= {queue.setting: _queue_pair(aws, queue, prefix) for queue in resources.QUEUES}
    locations |= {key.setting: _key(aws, f"alias/{prefix}-{key.name}") for key in resources.KEYS}
    locations["bucket"] = _bucket(aws, f"{prefix}-values")
    return {variable(setting): location for setting, location in locations.items()}


def provision_source(aws: Aws, name: str) -> str:
    """Create the queue that stands in for a source's own, and one for its dead letters. Returns its URL."""
    return _queue_pair(aws, resources.source_trigger(name).queue, "earmark")


def queue_name(queue: Queue, *, dead_letters: bool = False, prefix: str = "earmark") -> str:
    return f"{prefix}-{queue.name}{'-dead' if dead_letters else ''}{'.fifo' if queue.fifo else ''}"


def queue_triggers() -> list[tuple[Function, QueueTrigger]]:
    return [(f, t) for f in resources.FUNCTIONS for t in f.triggers if isinstance(t, QueueTrigger)]


def _table(aws: Aws, table: resources.Table, name: str) -> str:
    dynamodb = aws.client("dynamodb")
    try:
        dynamodb.create_table(**table.definition(name))
    except dynamodb.exceptions.ResourceInUseException:
        return name
    ttl = {"Enabled": True, "AttributeName": resources.TTL_ATTRIBUTE}
    dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification=ttl)
    return name


def _bucket(aws: Aws, name: str) -> str:
    """It has no versions, since an emulator would keep them for ever."""
    s3 = aws.client("s3")
    region = s3.meta.region_name
    where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    with suppress(s3.exceptions.BucketAlreadyOwnedByYou):
        s3.create_bucket(Bucket=name, **where)
    return name


def _queue_pair(aws: Aws, queue: Queue, prefix: str) -> str:
    sqs = aws.client("sqs")
    dead_url = _queue(sqs, queue, prefix, dead_letters=True)
    arn = sqs.get_queue_attributes(QueueUrl=dead_url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    redrive = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": queue.max_receives})
    return _queue(sqs, queue, prefix, dead_letters=False, RedrivePolicy=redrive)


def _queue(sqs: Any, queue: Queue, prefix: str, *, dead_letters: bool, **attributes: str) -> str:
    name = queue_name(queue, dead_letters=dead_letters, prefix=prefix)
    try:
        return str(sqs.get_queue_url(QueueName=name)["QueueUrl"])
    except ClientError:
        readers = (f for f, t in queue_triggers() if (t.queue, t.dead_letters) == (queue, dead_letters))
        reader = next(readers, resources.SOURCES)
        attributes["VisibilityTimeout"] = str(resources.visibility_seconds(reader.timeout_seconds))
        attributes |= {"FifoQueue": "true"} if queue.fifo else {}
        return str(sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"])


def _key(aws: Aws, alias: str) -> str:
    kms = aws.client("kms")
    try:
        return str(kms.describe_key(KeyId=alias)["KeyMetadata"]["KeyId"])
    except kms.exceptions.NotFoundException:
        key_id = kms.create_key()["KeyMetadata"]["KeyId"]
        kms.create_alias(AliasName=alias, TargetKeyId=key_id)
        return str(key_id)
