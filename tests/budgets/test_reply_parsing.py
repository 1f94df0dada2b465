"""Earmark parses DynamoDB's rows itself, to save CPU. It must get what botocore would."""

import io
import json
import zlib
from base64 import b64encode

import botocore.session
import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError
from urllib3 import HTTPResponse

from earmark.core.aws import Aws

KEY = {"pk": {"S": "p"}}
BINARY = b64encode(bytes(range(256))).decode()
ROW = KEY | {
    "text": {"S": "né ☃"},
    "number": {"N": "12345678901234567890.5"},
    "flags": {"L": [{"BOOL": False}, {"NULL": True}, {"B": BINARY}]},
    "sets": {"M": {"B": {"SS": [BINARY]}, "BS": {"BS": [BINARY]}, "S": {"NS": ["1"]}}},
    "B": {"B": ""},
    "BS": {"S": BINARY},
}
PAGE = {"Items": [ROW, ROW], "Count": 2, "LastEvaluatedKey": KEY}


def session():
    made = botocore.session.get_session()
    made.set_credentials("testing", "testing")
    made.set_config_variable("region", "us-east-1")
    return made


def answering(client, *replies):
    """The client, with each request answered by the next status, body and headers."""
    left = list(replies)

    def answer(request, **_):
        status, body, headers = left.pop(0)
        raw = HTTPResponse(io.BytesIO(body), preload_content=False)
        return AWSResponse(request.url, status, {"x-amzn-requestid": "r1"} | headers, raw)

    client.meta.events.register_first("before-send", answer)
    return client


def ours(*replies):
    return answering(Aws(session(), "http://127.0.0.1").client("dynamodb"), *replies)


@pytest.mark.parametrize(
    ("call", "params", "reply"),
    [
        ("get_item", {"TableName": "rows", "Key": KEY}, {"Item": ROW}),
        ("get_item", {"TableName": "rows", "Key": KEY}, {}),
        ("update_item", {"TableName": "rows", "Key": KEY}, {"Attributes": ROW}),
        ("query", {"TableName": "rows"}, PAGE),
        ("scan", {"TableName": "rows"}, PAGE),
        (
            "batch_get_item",
            {"RequestItems": {"rows": {"Keys": [KEY]}}},
            {"Responses": {"rows": [ROW]}, "UnprocessedKeys": {"rows": {"Keys": [KEY]}}},
        ),
    ],
)
def test_a_reply_is_what_botocore_would_give(call, params, reply):
    sent = (200, json.dumps(reply, ensure_ascii=False).encode(), {})
    plain = answering(session().create_client("dynamodb", endpoint_url="http://127.0.0.1"), sent)
    assert getattr(ours(sent), call)(**params) == getattr(plain, call)(**params)


def test_a_refusal_keeps_its_code_and_its_row():
    refusal = {"__type": "com.amazonaws.dynamodb.v20120810#ConditionalCheckFailedException", "Item": ROW}
    with pytest.raises(ClientError, match="ConditionalCheckFailedException") as raised:
        ours((400, json.dumps(refusal).encode(), {})).update_item(TableName="rows", Key=KEY)
    assert raised.value.response["Item"]["B"] == {"B": b""}


@pytest.mark.parametrize("damaged", [b'{"Item": {"pk', b'{"Item": {"pk": {"S": "q"}}}'])
def test_a_damaged_reply_is_asked_for_again(damaged):
    whole = json.dumps({"Item": KEY}).encode()
    checksum = {"x-amz-crc32": str(zlib.crc32(whole))}
    client = ours((200, damaged, checksum), (200, whole, checksum))
    assert client.get_item(TableName="rows", Key=KEY)["Item"] == KEY
