"""What a reconnect keeps, and the links that it ends."""

import base64
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.connections.rig import provider
from tests.connections.token_server import PLANTED, Answer

OWN_CLIENT = {"clientId": "theirs", "clientSecret": f"theirs-{PLANTED}"}


def new_link(rig, **where) -> str:
    started = rig.call("POST", "/authorize", json={"provider": "strict"}, **where).checked()
    return dict(parse_qsl(urlsplit(started["authorizationUrl"]).query))["state"]


def use(rig, state):
    return rig.system.request("GET", "/oauth/callback", params={"state": state, "code": PLANTED}, key=None)


def console_outcome(rig, state):
    return rig.system.request("GET", "/console/consent", params={"state": state}).json["outcome"]


CONNECTS = {
    "a newer link": lambda rig: use(rig, new_link(rig)),
    "an import": lambda rig: rig.connect(expires_in=3600),
    "an API key": lambda rig: rig.call("PUT", json={"apiKey": PLANTED}),
}


@pytest.mark.parametrize("connected_before", [False, True])
@pytest.mark.parametrize("by", CONNECTS)
def test_an_abandoned_link_does_not_replace_what_was_connected_since(rig, server, by, connected_before):
    if connected_before:
        rig.connect(expires_in=3600)
    abandoned = new_link(rig)
    CONNECTS[by](rig)
    token, calls = rig.token(), len(server.calls)
    assert console_outcome(rig, abandoned) == "expired"
    assert use(rig, abandoned).json["code"] == "invalid_state"
    assert (rig.token(), len(server.calls)) == (token, calls)
    assert use(rig, new_link(rig)).status == 200


def test_a_link_that_is_overtaken_during_its_exchange_is_refused_and_revokes_nothing(rig, server):
    state, newer = new_link(rig), {}
    server.faults.append(lambda call: newer.update(rig.connect(expires_in=3600)) or server.behave(call))
    assert use(rig, state).json["code"] == "invalid_state"
    assert (rig.token(), server.revoked) == (newer["access_token"], [])
    assert console_outcome(rig, state) == "invalid_state"


def test_a_link_outlives_a_refresh_a_change_of_metadata_and_other_connections(rig):
    tokens = rig.connect()
    state = new_link(rig)
    rig.call("PUT", json={"provider": "strict", **tokens, "expires_in": 0, "metadata": {"a": 1}}).checked()
    rig.token()
    rig.connect(id="other")
    assert (console_outcome(rig, state), use(rig, state).status) == (None, 200)


def client_in_use(rig) -> str:
    rig.token()
    pair = rig.server.calls[-1].headers["authorization"].removeprefix("Basic ")
    return base64.b64decode(pair).decode().partition(":")[0]


@pytest.fixture
def machines(rig, server):
    options = {"grant": "client_credentials"}
    rig.deploy(
        provider(server, "erp", token_url="https://{account}.erp.test/token", **options),
        provider(server, "no-client", client_id="", client_secret="", **options),
        provider(server, "other", **options),
    )
    rig.system.connect("crm", provider="erp", metadata={"account": "oslo"}, **OWN_CLIENT)


@pytest.mark.parametrize(
    "given", [{}, {"clientId": "", "clientSecret": " "}, {"metadata": {"account": "oslo", "plan": "gold"}}]
)
def test_a_reconnect_without_a_client_keeps_the_tenants_own(rig, machines, given):
    rig.system.connect("crm", provider="erp", **given)
    assert (client_in_use(rig), rig.show()["client"]) == ("theirs", "tenant")


def test_the_client_is_kept_in_recovery_and_where_the_app_has_none(rig, server, machines):
    rig.system.connect("crm", provider="no-client", **OWN_CLIENT)
    server.faults.append(Answer(401, {"error": "invalid_client"}))
    assert rig.ask().status == 409
    rig.system.connect("crm", provider="no-client")
    assert client_in_use(rig) == "theirs"


def test_a_kept_client_is_never_sent_to_another_host(rig, machines):
    refused = rig.call("PUT", json={"provider": "erp", "metadata": {"account": "bergen"}})
    assert (refused.status, "bergen" in refused.text, "clientSecret" in refused.text) == (422, True, True)
    rig.system.connect("crm", provider="other")
    assert client_in_use(rig) == "earmark"


def test_a_disconnect_ends_the_tenants_client(rig, machines):
    rig.call("DELETE")
    rig.system.connect("crm", provider="erp")
    assert client_in_use(rig) == "earmark"


def test_a_new_api_key_keeps_its_label_but_takes_no_oauth_providers_name(rig):
    rig.connect()
    bodies = [{}, {"provider": "postmark"}, {}]
    labels = [rig.call("PUT", json={"apiKey": PLANTED, **body}).json["provider"] for body in bodies]
    assert labels == [None, "postmark", "postmark"]


@pytest.mark.parametrize("name", ["strict", "reusable"])
def test_a_change_of_metadata_keeps_what_the_provider_said(rig, server, name):
    tokens = rig.connect(name, metadata={"plan": "free", "old": 1})
    server.faults.append(server.altered(instance_url="https://eu.example.com"))
    rig.token()
    changed = rig.call("PUT", json={"provider": name, **tokens, "metadata": {"plan": "gold"}})
    assert changed.json["metadata"] == {"plan": "gold", "instance_url": "https://eu.example.com"}


def test_an_access_token_that_is_imported_again_keeps_its_expiry(rig):
    body = {"provider": "strict", "accessToken": PLANTED}
    first = rig.call("PUT", json=body | {"expiresIn": 600}).json
    assert rig.call("PUT", json=body | {"metadata": {"a": 1}}).json["expiresAt"] == first["expiresAt"]


@pytest.mark.parametrize("change", ["reconnect", "disconnect", "refresh"])
def test_a_conditional_reconnect_is_refused_after_any_change_but_a_refresh(rig, server, change):
    rig.connect()
    seen = {"If-Match": f'"{rig.show()["version"]}"'}
    {"reconnect": rig.connect, "disconnect": lambda: rig.call("DELETE"), "refresh": rig.token}[change]()
    status = 200 if change == "refresh" else 412
    assert rig.call("POST", "/authorize", json={"provider": "strict"}, headers=seen).status == status
    assert rig.call("PUT", json={"apiKey": "ours"}, headers=seen).status == status
    assert (rig.show()["kind"] == "apiKey") == (change == "refresh")
