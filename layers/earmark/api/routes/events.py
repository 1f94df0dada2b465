"""Events: sending one with a key, and listing those that are kept."""

import operator
from functools import reduce
from typing import Any

from pydantic import Field

from earmark.api.routing import Request, Routes
from earmark.api.wire import (
    Envelope,
    EventAccepted,
    Id,
    KeptEvent,
    Name,
    Page,
    PageQuery,
)
from earmark.core import bounds
from earmark.core.clock import to_datetime, to_optional_datetime
from earmark.events import accepting, queued_events
from earmark.events.queued_events import QueuedEvent, Stage
from earmark.storage import listings
from earmark.tenants.api_keys import Permission

routes = Routes("Events")


class EventTrigger(Envelope):
    elsa_keys = ("eventName", "activityInstanceId", "workflowExecutionMode")

    input: Any = None
    correlation_id: Name | None = None
    workflow_instance_id: Id | None = Field(default=None, description="Makes it a signal for that run alone.")


class EventQuery(PageQuery):
    name: Name | None = None
    correlation_id: Name | None = None


@routes.post(
    "/events/{name+}/trigger",
    Permission.EVENTS,
    errors=(409,),
    headers={"Idempotency-Key": "Makes the request safe to repeat. It is remembered for a day."},
)
def trigger_event(request: Request, body: EventTrigger) -> EventAccepted:
    """Send an event.

    It resumes the runs that wait for it and starts the workflows declared `on_event`. If it does
    neither, it is kept for the next wait.
    """
    event_id = accepting.trigger(
        request.rt,
        request.tenant,
        request.path["name"],
        body.input,
        correlation_id=body.correlation_id,
        instance_id=body.workflow_instance_id,
        idempotency_key=request.headers.get("idempotency-key", "").strip(),
    )
    return EventAccepted(event_id=event_id)


@routes.get("/events", Permission.READ)
def list_events(request: Request, query: EventQuery) -> Page[KeptEvent]:
    """List the events and signals that are kept for a wait that has not begun, oldest first."""
    name = query.name and bounds.check_name("The name", query.name)
    correlation_id = bounds.check_correlation_id(query.correlation_id)
    clauses = [
        *([QueuedEvent.name == name] if name else []),
        *([QueuedEvent.correlation_id == correlation_id] if correlation_id else []),
    ]
    found, cursor = listings.page(
        QueuedEvent,
        queued_events.listing(request.tenant),
        cursor=query.cursor,
        size=query.size,
        where=reduce(operator.and_, clauses) if clauses else None,
    )
    kept = [
        KeptEvent(
            id=event.id,
            tenant_id=event.tenant,
            name=event.name,
            correlation_id=event.correlation_id,
            workflow_instance_id=event.instance_id,
            created_at=to_datetime(event.sent_at),
            expires_at=to_optional_datetime(event.expires_at),
        )
        for event in found
        if event.stage is Stage.KEPT
    ]
    return Page[KeptEvent](items=kept, next_cursor=cursor)
