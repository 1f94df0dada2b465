"""What is about the service as a whole."""

import json

from earmark.api import openapi, stats
from earmark.api.routing import PUBLIC, Reply, Request, Routes
from earmark.api.wire import Health, Stats
from earmark.tenants.api_keys import Permission

routes = Routes("Service")


@routes.get("/health", PUBLIC)
def get_health(request: Request) -> Health:
    """Check that the app loads and the settings are valid.

    It calls no AWS service, so anyone may ask as often as they like.
    """
    return Health()


@routes.get("/openapi.json", PUBLIC, media_type="application/json")
def get_openapi(request: Request) -> Reply:
    """Get this document."""
    return Reply(json.dumps(openapi.document(request.all_routes)), "application/json")


@routes.get("/stats", Permission.READ)
def get_stats(request: Request) -> Stats:
    """Count the tenant's backlog.

    The counts come from indexes, which lag a little.
    """
    return stats.of(request.rt, [request.tenant])[0]
