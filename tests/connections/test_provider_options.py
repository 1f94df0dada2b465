"""The options of `OAuthProvider` for providers that differ: hosts, client credentials, fields and errors."""

import base64
from contextvars import ContextVar, copy_context
from urllib.parse import quote

import pytest

from earmark import ConfigurationError, OAuthProvider
from tests.connections.rig import provider
from tests.connections.token_server import CLIENT_SECRET, PLANTED, Answer

OWN_CLIENT = {"clientId": "theirs", "clientSecret": f"theirs-{PLANTED}"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(
            ({"token_url": url}, "two fixed labels")
            for url in [
                "https://{host}/token",
                "https://{shop}.com/token",
                "https://{shop}.com./token",
                "https://api.{shop}.com/token",
                "https://example.com{shop}/token",
                "https://{net}.0.0.1/token",
                "https://example.com/token?shop={shop}",
            ]
        ),
        ({"token_url": "https://example.com:{port}/token"}, "absolute"),
        ({"token_url": "https://{shop-name}.example.com/token"}, "underscores"),
        ({"redirect_uri": "https://{shop}.example.com/back"}, "redirect_uri"),
        ({"redirect_uri": "/oauth/callback/another"}, "redirect_uri"),
        ({"keep": ["team", "authed_user.access_token"]}, "authed_user.access_token"),
        *(({"keep": [name]}, "not encrypted") for name in ["code", "tokens", "apiKey", "org.private_key"]),
        ({"keep": "realmId"}, "one string"),
        ({"token_parameters": {"grant_type": "password"}}, "grant_type"),
        ({"token_parameters": {"expiring": 1}}, "strings"),
        ({"grant": "password"}, "client_credentials"),
        ({"dead_token": "invalid"}, "a function"),
    ],
)
def test_a_bad_declaration_is_refused(options, cause):
    usual = {"token_url": "https://example.com/token", "client_id": "a", "client_secret": ""}
    with pytest.raises(ConfigurationError, match=cause):
        OAuthProvider("p", **usual | options)


@pytest.fixture
def shops(rig, server):
    urls = {f"{end}_url": f"https://{{shop}}.shops.test/{end}" for end in ("token", "authorize", "revoke")}
    rig.deploy(provider(server, **urls), provider(server, "reusable", single_use=False, **urls))


def hosts(server):
    return [call.path.split("/")[1].removesuffix(".shops.test") for call in server.calls]


def test_a_value_that_is_no_dns_label_is_refused_by_name(rig, server, shops):
    for shop in ["a.b", "a/b", "a@b", "a:1", "a#", "..", "-a", "a\n", "é", "a" * 64, "", None, True, ["a"]]:
        body = {"provider": "strict", "metadata": {"shop": shop}}
        for reply in (rig.call("PUT", json=body | server.grant()), rig.call("POST", "/authorize", json=body)):
            assert (reply.status, "'shop'" in reply.json["detail"]) == (422, True), shop
    assert (rig.call("PUT", json={"provider": "strict", **server.grant()}).status, server.calls) == (422, [])


@pytest.mark.parametrize("name", ["strict", "reusable"])
@pytest.mark.parametrize("refreshed", [False, True])
def test_no_change_of_metadata_moves_a_stored_token(rig, server, shops, name, refreshed):
    server.accepts_reuse = True
    tokens = rig.connect(name, metadata={"shop": "acme"})
    if refreshed:
        rig.token()
    shown = rig.call("PUT", json={"provider": name, **tokens, "metadata": {"shop": "other"}}).checked()
    assert (shown["metadata"], shown["urlValues"]) == ({"shop": "other"}, {"shop": "acme"})
    rig.reconcile(hours=2)
    rig.consent(name)
    rig.call("DELETE")
    rig.system.advance(minutes=3)
    assert (set(hosts(server)), len(server.revoked)) == ({"acme"}, 2)


def test_each_consent_is_revoked_at_its_own_host(rig, server, shops):
    old, new = (rig.connect(metadata={"shop": shop}, expires_in=3600) for shop in ("old", "new"))
    rig.call("DELETE")
    rig.system.advance(minutes=3)
    assert dict(zip(hosts(server), server.revoked, strict=True)) == {
        "old": old["refresh_token"],
        "new": new["refresh_token"],
    }


def test_a_connection_from_before_its_url_had_a_name_sends_nothing(rig, server):
    rig.connect(metadata={"shop": "acme"})
    rig.deploy(provider(server, token_url="https://{shop}.shops.test/token"))
    rig.reconcile()
    assert (rig.state(), server.calls) == (("Active", "url_value_missing"), [])


@pytest.fixture
def machine(rig, server):
    rig.deploy(provider(server, grant="client_credentials", scopes=["read"]), provider(server, "codes"))


@pytest.mark.parametrize("own", [False, True])
def test_client_credentials_get_renew_and_revoke_a_token(rig, server, machine, own):
    rig.system.connect("crm", provider="strict", **(OWN_CLIENT | {"scopes": ["a", "b"]} if own else {}))
    assert rig.system.output(rig.system.start("needs_token", True))["serial"] == "2"
    assert rig.reconcile(minutes=56)["Refreshed"] == 1
    rig.call("DELETE")
    rig.reconcile()
    assert (server.revoked, rig.offboarding()) == ([server.latest["access_token"]], ("Completed", "Revoked"))
    pair = ":".join(OWN_CLIENT.values()) if own else f"earmark:{CLIENT_SECRET}"
    assert {call.headers["authorization"] for call in server.calls} == {
        f"Basic {base64.b64encode(pair.encode()).decode()}"
    }
    asked = {"grant_type": "client_credentials", "scope": "a b" if own else "read"}
    assert [call.fields for call in server.calls[:-1]] == [asked] * 3


@pytest.mark.parametrize("own", [False, True])
def test_only_the_tenants_own_wrong_client_asks_for_a_reconnect(rig, server, machine, own):
    rig.system.connect("crm", provider="strict", **(OWN_CLIENT if own else {}))
    server.faults.append(Answer(401, {"error": "invalid_client"}))
    rig.reconcile()
    assert rig.state() == ("RecoveryRequired" if own else "Active", "invalid_client")


def test_client_credentials_show_the_scopes_that_they_ask_for(rig, machine):
    shown = [
        rig.call("PUT", json={"provider": "strict", "scopes": scopes}).json["scopes"]
        for scopes in (None, ["write"], None)
    ]
    assert shown == [["read"], ["write"], ["write"]]


@pytest.mark.parametrize("disconnects_after_minutes", [0, 120])
def test_a_rotated_client_secret_goes_when_its_last_token_has_expired(
    rig, server, machine, disconnects_after_minutes
):
    rig.system.connect("crm", provider="strict", **OWN_CLIENT)
    rig.token()
    old = server.calls[0].headers["authorization"]
    server.manner = lambda call: (
        Answer(401, {"error": "invalid_client"})
        if call.headers["authorization"] == old
        else server.behave(call)
    )
    rig.system.connect("crm", provider="strict", **OWN_CLIENT | {"clientSecret": f"new-{PLANTED}"})
    rig.token()
    if disconnects_after_minutes:
        rig.system.advance(minutes=disconnects_after_minutes)
        assert "000000000002" not in [row["sk"] for row in rig.stored("generation")]
    rig.call("DELETE")
    for minutes in (0, 0, 61, 0):
        rig.reconcile(minutes=minutes)
    assert (rig.offboarding(), rig.stored("generation")) == (("Completed", "Revoked"), [])


def test_client_credentials_lose_nothing_with_a_lost_reply_or_a_crash(rig, server, machine):
    rig.system.connect("crm", provider="strict")
    server.faults.append(lambda call: None)
    rig.reconcile()
    with rig.at_write(4, "dies before") as reached:
        rig.reconcile(minutes=1)
    rig.system.advance(minutes=4)
    assert (len(reached), len(server.calls), rig.state()) == (1, 3, ("Active", None))


@pytest.mark.parametrize(
    ("suffix", "body", "cause"),
    [
        ("", {"provider": "strict", "clientId": "a"}, "together"),
        ("", {"provider": "strict", "refreshToken": PLANTED}, "client credentials"),
        ("", {"provider": "codes", **OWN_CLIENT}, "client_credentials"),
        ("", {"apiKey": PLANTED, **OWN_CLIENT}, "not both"),
        ("/authorize", {"provider": "strict"}, "PUT"),
    ],
)
def test_credentials_of_the_wrong_kind_are_refused(rig, machine, suffix, body, cause):
    reply = rig.call("POST" if suffix else "PUT", suffix, json=body)
    assert (reply.status, cause in reply.json["detail"]) == (422, True)


def test_kept_fields_follow_a_refresh_and_hold_no_secret(rig, server):
    def quoting(call):
        tokens = server.behave(call).body
        echo = {"sent": call.fields["refresh_token"], "url": f"https://a.test/?t={tokens['access_token']}"}
        return Answer(200, tokens | {"org": {"id": 2}, "echo": echo, "odd": float("nan"), "big": "x" * 5000})

    rig.deploy(provider(server, keep=["org.id", "region", "echo", "odd", "big", "absent.name"]))
    server.faults.extend([server.altered(org={"id": 1}, region="eu"), quoting])
    rig.consent(query={"region": "edited", "other": "x"})
    assert rig.show()["metadata"] == {"org.id": 1, "region": "eu"}
    with rig.at_write(5, "dies before"):  # The generation is staged, and another tick publishes it.
        rig.reconcile(hours=1)
    rig.reconcile(minutes=2)
    assert rig.show()["metadata"] == {"org.id": 2, "region": "eu", "echo": {"sent": None, "url": None}}


def test_a_secret_is_not_kept_under_another_name_or_spelling(rig, server):
    access, users = f"1//{PLANTED}+a", f"user-{PLANTED}"
    account = {
        "id": 7,
        "tokens": [f"bot-{PLANTED}"],
        "api_key": f"key-{PLANTED}",
        "link": f"https://a.test/?t={quote(access, safe='')}",
        "user_link": f"https://a.test/?t={users}",
        "sessions": {access: "open"},
    }
    rig.deploy(provider(server, keep=["account"]))
    server.faults.append(server.altered(access_token=access, user={"access_token": users}, account=account))
    rig.consent()
    assert rig.show()["metadata"] == {"account": {"id": 7, "link": None, "user_link": None, "sessions": {}}}


def test_a_new_consent_inherits_no_kept_field_of_the_old_one(rig, server):
    rig.deploy(provider(server, keep=["team", "enterprise", "realmId"]))
    server.faults.extend(
        [server.altered(team="T1", enterprise="E1"), server.altered(team="T2", enterprise=None)]
    )
    rig.consent(query={"realmId": "1"}, metadata={"plan": "gold"})
    rig.consent()
    assert rig.show()["metadata"] == {"plan": "gold", "team": "T2"}


@pytest.mark.parametrize(
    ("body", "state"),
    [
        ({"status": "BAD_REFRESH_TOKEN"}, ("RecoveryRequired", "invalid_grant")),
        ({"errcode": 40030}, ("RecoveryRequired", "invalid_grant")),
        ({"errcode": 1}, ("Active", "no_access_token")),
    ],
)
def test_a_dead_token_is_recognized_in_a_200_that_has_no_error_field(rig, server, body, state):
    rig.deploy(provider(server, dead_token=lambda status, body: body.get("errcode") == 40030 or None))
    rig.connect()
    server.faults.append(Answer(200, body))
    rig.reconcile()
    assert rig.state() == state


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (Answer(400, {"error": {"code": 190}}), ("RecoveryRequired", "invalid_grant")),
        (Answer(400, {"error": {"code": 1}, "status": "invalid_grant"}), ("Active", "provider_error")),
        (Answer(503, {"error": {"code": 190}}), ("Active", "provider_error")),
        (Answer(400, {"error": "invalid_grant"}), ("RecoveryRequired", "invalid_grant")),  # It raises.
    ],
)
def test_dead_token_has_the_last_word_on_a_refusal(rig, server, answer, state):
    rig.deploy(provider(server, dead_token=lambda status, body: body["error"]["code"] == 190))
    rig.connect()
    server.faults.append(answer)
    rig.reconcile()
    assert rig.state() == state


@pytest.mark.parametrize(
    ("status", "error", "asks"),
    [
        (400, "no", True),
        (401, "no", True),
        (401, "invalid_client", False),
        (302, "no", False),
        (503, "no", False),
    ],
)
def test_an_unrecognized_refusal_that_lasts_a_day_asks_for_a_reconnect(rig, server, status, error, asks):
    rig.connect()
    server.manner = Answer(status, {"error": error})
    rig.reconcile()
    rig.reconcile(hours=23, minutes=50)
    assert rig.state()[0] == "Active"
    rig.reconcile(minutes=11)
    assert (rig.state() == ("RecoveryRequired", "refresh_refused")) == asks
    if asks:
        server.manner = server.behave
        server.faults.append(Answer(503, ""))
        assert [rig.call("POST", "/recover").status for _ in range(2)] == [409, 200]


def test_a_success_between_refusals_starts_the_day_again(rig, server):
    rig.connect()
    server.faults.extend([Answer(400, ""), server.behave, Answer(400, "")])
    for hours in (0, 1, 24):
        rig.reconcile(hours=hours)
    assert rig.state() == ("Active", "provider_error")


@pytest.mark.parametrize("option", ["client_secret", "dead_token"])
def test_a_providers_function_leaves_no_context_variable_behind(rig, server, option):
    customer, calls = ContextVar("customer", default="nobody"), []

    def function(*reply):
        calls.append(customer.set("acme"))
        return None if reply else CLIENT_SECRET

    def refresh():
        rig.ask()
        return customer.get()

    rig.deploy(provider(server, **{option: function}))
    rig.connect()
    server.faults.append(Answer(400, {"error": "invalid_grant"}))
    assert copy_context().run(refresh) == "nobody"
    assert calls
