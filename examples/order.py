"""An order waits for a payment provider's signed webhook, then ships through a child workflow."""

import hmac
import os
from datetime import timedelta
from typing import TYPE_CHECKING

from pydantic import BaseModel

from earmark import App, Context, Event, InboundRequest, TimedOut, Unauthorized

if TYPE_CHECKING:
    from aws_lambda_powertools.utilities.data_classes import SQSRecord

app = App()


class Order(BaseModel):
    id: str
    cents: int


class Payment(BaseModel):
    id: str
    type: str
    order_id: str
    cents: int


@app.inbound("payments")
def payments(request: InboundRequest) -> Event | None:
    """The tenant comes from the URL, so each has its own secret: one's webhook is no good for another."""
    secret = os.environ.get(f"PAYMENTS_SECRET_{request.tenant}")
    signature = request.headers.get("x-signature", "").encode()
    if not secret or not hmac.compare_digest(
        signature, hmac.new(secret.encode(), request.body, "sha256").hexdigest().encode()
    ):
        raise Unauthorized("The signature is wrong.")
    payment = Payment.model_validate_json(request.body)
    if payment.type != "payment.succeeded":
        return None
    return Event("paid", payment, correlation_id=payment.order_id, idempotency_key=payment.id)


@app.source("warehouse")
def warehouse(record: "SQSRecord") -> Event:
    """An EventBridge rule sends the warehouse's events to a queue, which `Earmark.add_source` connects."""
    detail = record.json_body["detail"]
    return Event("dispatched", detail, correlation_id=detail["order_id"], tenant=detail["tenant"])


@app.step
def book_courier(order: Order) -> str:
    return f"parcel-{order.id}"


@app.workflow
def shipment(ctx: Context, order: Order) -> str:
    return ctx.step(book_courier, order)


@app.workflow(name="order")
def fulfil(ctx: Context, order: Order) -> str:
    """The payment may arrive before the run waits for it. It is kept until then."""
    try:
        payment = ctx.event("paid", order.id, returns=Payment, timeout=timedelta(hours=1)).result()
    except TimedOut:
        return "unpaid"
    if payment.cents < order.cents:
        return "underpaid"
    return ctx.child(shipment, order).result()
