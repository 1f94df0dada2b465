"""Who is calling, and whether they may. Only an operator key may choose its tenant."""

from collections.abc import Mapping
from typing import NamedTuple

from earmark.api.routing import Headers, Route
from earmark.core import bounds
from earmark.core.errors import Forbidden, Refusal, Unauthorized
from earmark.runs import task_tokens
from earmark.runtime import Runtime
from earmark.tenants import api_keys, closed_ids
from earmark.tenants.api_keys import Permission

_HOW = "Send the header 'Authorization: ApiKey KEY' or 'Authorization: Bearer KEY'."
_ONLY_OPERATORS = "This route needs an operator key. `earmark keys create --operator` makes one."


class Caller(NamedTuple):
    tenant: str = ""
    permissions: frozenset[Permission] = frozenset()
    key_id: str | None = None
    task_id: str | None = None
    """Set if the credential is that task's token."""
    operator: bool = False
    """The credential is an operator key, and `tenant` is the one in X-Tenant-Id, if any."""


def identify(rt: Runtime, headers: Headers, route: Route) -> Caller:
    words = headers.get("authorization", "").split(maxsplit=1)
    if not words:
        raise Unauthorized(f"The request has no credential. {_HOW}")
    if len(words) < 2 or words[0].lower() not in ("apikey", "bearer"):
        raise Unauthorized(f"The Authorization header is not a scheme and a key. {_HOW}")
    secret = words[1].strip()
    like_a_token = secret.startswith(task_tokens.PREFIX)
    # The function that serves the operator's routes may not use the key that would verify a token.
    if like_a_token and not route.operator and (claim := task_tokens.verify(rt, secret)):
        return Caller(claim[0], task_id=claim[1])
    if key := api_keys.lookup(rt, secret):
        everything = Permission.ADMIN in key.permissions
        granted = frozenset(p for p in Permission if everything or p in key.permissions)
        if not key.operator:
            return Caller(key.tenant_id, granted, key_id=key.id)
        tenant = _named_tenant(headers)
        return Caller(tenant and bounds.check_id("X-Tenant-Id", tenant), granted, key.id, operator=True)
    if like_a_token and route.operator:
        raise Forbidden(_ONLY_OPERATORS)
    raise Unauthorized("The key or token is not known. It may have been revoked.")


def authorize(caller: Caller, route: Route, path: Mapping[str, str], headers: Headers) -> None:
    if route.operator and not caller.operator:
        raise Forbidden(_ONLY_OPERATORS)
    if _named_tenant(headers) not in ("", caller.tenant):
        raise Forbidden("X-Tenant-Id names another tenant than the one that the credential belongs to.")
    if caller.task_id:
        if not route.task_token or path["taskId"] != caller.task_id:
            raise Forbidden("A task token is good only for the routes of its own task.")
    elif caller.permissions.isdisjoint(route.permissions):
        needed = " or ".join(f"'{permission}'" for permission in route.permissions)
        raise Forbidden(f"The key lacks the permission {needed}.")
    if not (caller.tenant or route.operator):
        detail = "An operator key acts for one tenant on this route. Name it in the header X-Tenant-Id."
        raise Refusal(detail, code="tenant_required")


def admit(rt: Runtime, caller: Caller, route: Route) -> None:
    """Refuse a request for a tenant that is erased. An operator may still read, to watch that happen."""
    only_reads = route.method == "GET" and route.permissions != (Permission.TOKENS,)  # That one refreshes.
    if route.operator or (caller.operator and only_reads):
        return
    if caller.operator or caller.task_id:
        closed_ids.refuse_if_closed(rt, caller.tenant)
    # An erasure leaves no key, so after its end this is a new one, made where the id could not be reopened.
    elif closed_ids.is_closed(rt, caller.tenant) and not closed_ids.reopen(rt, caller.tenant):
        raise Unauthorized("The key's tenant is being erased.")


def _named_tenant(headers: Headers) -> str:
    return headers.get("x-tenant-id", "").strip()
