"""Token endpoints as they really behave."""

import base64
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from email.utils import format_datetime
from urllib.parse import urlencode

import pytest

from tests.connections.rig import provider
from tests.connections.token_server import CLIENT_SECRET, PLANTED, Answer

UNKNOWN = "refresh_outcome_unknown"


def test_twenty_callers_share_one_refresh(rig, server, patient):
    rig.connect()
    together = threading.Barrier(20)

    def ask(_):
        together.wait()
        return rig.token()

    with ThreadPoolExecutor(20) as pool:
        tokens = set(pool.map(ask, range(20)))
    assert tokens == {server.latest["access_token"]}
    assert len(server.calls) == 1


def test_a_trickling_answer_is_cut_off_inside_the_lease_with_no_second_call_beside_it(rig, server):
    rig.deploy(provider_timeout_seconds=0.5)
    rig.connect()
    meanwhile = []

    def trickle(call):
        (row,) = rig.stored("connection")
        meanwhile.append(row["lease_ends_at"] - row["call_started_at"])
        return Answer(body=" " * 10_000, trickle=True)

    def receive(post, send=rig.system.receiver):
        try:
            return send(post)
        finally:
            meanwhile.append(rig.reconcile(seconds=0.5)["Refreshed"])

    server.faults.append(trickle)
    rig.system.receiver = receive
    assert rig.ask().status == 409
    assert meanwhile[0] > 500
    assert meanwhile[1:] == [0]
    assert len(server.calls) == 1
    assert rig.state() == ("RecoveryRequired", UNKNOWN)


@pytest.mark.parametrize(
    "answer",
    [None, Answer(502, "<html>"), Answer(504, ""), Answer(200, '{"access_tok')],
    ids=["no reply", "502", "504", "broken off"],
)
def test_a_rotation_that_may_have_happened_is_never_sent_again(rig, server, answer):
    tokens = rig.connect(expires_in=200)
    server.faults.append(server.rotate_then(answer))
    assert rig.reconcile()["RecoveryRequired"] == 1
    assert rig.state() == ("RecoveryRequired", UNKNOWN)
    assert rig.token() == tokens["access_token"]
    rig.reconcile(hours=30)
    assert (rig.ask().status, rig.ask().json["code"]) == (409, "recovery_required")
    assert len(server.calls) == 1


@pytest.mark.parametrize("name", ["graceful", "reusable"])
def test_a_lost_reply_is_made_good_where_the_provider_allows_reuse(rig, server, name):
    tokens = rig.connect(name)
    server.accepts_reuse = True
    server.faults.append(server.rotate_then(None))
    assert rig.token() == server.latest["access_token"]
    assert server.sent == [tokens["refresh_token"]] * 2
    assert rig.state() == ("Active", None)


def test_the_grace_counts_from_the_first_doubt_and_nothing_is_sent_after_it(rig, server):
    rig.connect("graceful")
    server.faults.extend([Answer(502, "")] * 100)
    began = rig.system.clock.now()
    rig.reconcile()
    assert rig.state() == ("Active", UNKNOWN)
    rig.system.advance(hours=1)
    sent_at = [post.at for post in rig.system.webhooks if post.url.endswith("/token")]
    assert len(sent_at) > 3
    assert max(sent_at) - began < timedelta(minutes=10)
    assert rig.state() == ("RecoveryRequired", UNKNOWN)


def test_a_grace_that_ran_out_while_nothing_was_running_is_not_used(rig, server):
    rig.connect("graceful")
    server.faults.append(server.rotate_then(Answer(504, "")))
    rig.reconcile()
    rig.reconcile(minutes=11)
    assert rig.state() == ("RecoveryRequired", UNKNOWN)
    assert len(server.calls) == 1


@pytest.mark.parametrize("fault", ["refused", "tls", "dns"])
def test_a_request_that_never_left_is_simply_retried(rig, server, fault, monkeypatch):
    def no_such_host(*arguments, **options):
        raise socket.gaierror

    rig.connect()
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        url = (
            server.url.replace("http", "https")
            if fault == "tls"
            else f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        if fault == "dns":
            patch.setattr(socket, "getaddrinfo", no_such_host)
        rig.deploy(provider(server, token_url=url), provider_timeout_seconds=0.5)
        assert rig.ask().status == 503
    assert rig.state() == ("Active", "provider_unreachable")
    rig.deploy(provider(server), provider_timeout_seconds=10)
    assert rig.reconcile(seconds=5)["Refreshed"] == 1


@pytest.mark.parametrize("fields", [{}, {"refresh_token": None}, {"refresh_token": ""}])
def test_the_latest_real_refresh_token_outlives_its_generation(rig, server, fields):
    rig.connect()
    rig.token()
    real = server.latest["refresh_token"]
    server.faults.extend(Answer(200, {"access_token": f"at-{n}", **fields}) for n in range(3))
    for _ in range(2):
        rig.reconcile(hours=1)
        rig.reconcile(minutes=10)
        assert len(rig.stored("generation")) == 1
    rig.reconcile(hours=1)
    assert server.sent[1:] == [real] * 3


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [({"expires_in": "86399"}, 86399), ({"expires_in": 7200.0}, 7200), ({"expires_in": 10**400}, 3600)]
    + [({"expires_in": odd}, 3600) for odd in (None, 0, "soon", -5, True, "NaN", [1])]
    + [({}, 3600)],
)
def test_any_expires_in_keeps_the_tokens_beside_it(rig, server, fields, seconds):
    rig.connect()
    server.faults.append(server.altered(*({"expires_in"} - fields.keys()), **fields))
    answer = rig.ask().checked()
    assert answer["accessToken"] == server.latest["access_token"]
    left = datetime.fromisoformat(answer["expiresAt"]) - rig.system.clock.now()
    assert left.total_seconds() == pytest.approx(seconds, abs=1)
    assert rig.token(rejected=answer["accessToken"]) == server.latest["access_token"]


def test_an_idle_connection_is_refreshed_every_day(rig, server):
    server.expires_in = 90 * 86_400
    rig.connect(expires_in=server.expires_in)
    for day in range(1, 4):
        rig.system.advance(days=1)
        assert len(server.calls) == day


def test_a_token_that_lives_less_than_the_margin_causes_no_loop(rig, server):
    server.expires_in = 60
    rig.connect()
    for _ in range(10):
        rig.reconcile(seconds=2)
        rig.token()
    assert len(server.calls) == 1
    rig.reconcile(seconds=15)
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (Answer(200, {"error": "bad_refresh_token"}), ("RecoveryRequired", "invalid_grant")),
        (Answer(200, {"ok": False, "error": "invalid_refresh_token"}), ("RecoveryRequired", "invalid_grant")),
        (Answer(200, "error=bad_refresh_token&error_uri=x"), ("RecoveryRequired", "invalid_grant")),
        (Answer(200, {"error": "incorrect_client_credentials"}), ("Active", "invalid_client")),
        (Answer(200, {"ok": False, "error": "internal_error"}), ("Active", "provider_error")),
        (Answer(200, {"error": {"code": 7}, "refresh_token": "bogus"}), ("Active", "provider_error")),
        (Answer(200, {"ok": False}), ("Active", "provider_error")),
        (Answer(200, {}), ("Active", "no_access_token")),
    ],
)
def test_a_failure_under_status_200_is_classified_by_its_body(rig, server, answer, state):
    rig.connect()
    before = rig.stored("generation")
    server.faults.append(answer)
    rig.reconcile()
    assert rig.state() == state
    assert rig.stored("generation") == before


def test_a_new_refresh_token_without_an_access_token_is_kept(rig, server):
    tokens = rig.connect(expires_in=200)
    server.faults.append(server.altered("access_token"))
    rig.reconcile()
    assert rig.state() == ("Active", "no_access_token")
    assert rig.token() == tokens["access_token"]
    assert rig.ask(rejected=tokens["access_token"]).status == 503
    assert rig.reconcile(seconds=5)["Refreshed"] == 1
    assert server.reused == []


@pytest.mark.parametrize(
    "encode", [urlencode, lambda body: ("\ufeff" + str(body).replace("'", '"')).encode()]
)
def test_a_form_or_marked_answer_is_read_although_json_was_asked_for(rig, server, encode):
    rig.connect()
    server.faults.append(lambda call: Answer(200, encode(server.behave(call).body)))
    assert rig.token() == server.latest["access_token"]
    assert server.calls[0].headers["accept"] == "application/json"


@pytest.mark.parametrize("status", [400, 403])
def test_invalid_grant_stops_all_calls_and_is_announced_once(rig, server, status):
    rig.connect()
    server.faults.extend([Answer(500, ""), Answer(status, {"error": "invalid_grant"})])
    rig.system.advance(days=3)
    assert rig.ask().status == 409
    assert rig.state() == ("RecoveryRequired", "invalid_grant")
    assert len(server.calls) == 2
    rig.connect()
    assert rig.token() == server.latest["access_token"]
    assert rig.announced() == ["Active", "RecoveryRequired", "Active"]


def test_invalid_client_keeps_the_tokens_and_raises_a_metric(rig, server, capsys):
    rig.connect()
    server.faults.append(Answer(401, {"error": "invalid_client"}))
    rig.reconcile()
    assert '"InvalidClient":[1.0]' in capsys.readouterr().out
    assert (rig.ask().status, rig.state(), len(server.calls)) == (503, ("Active", "invalid_client"), 1)
    assert rig.reconcile(seconds=5)["Refreshed"] == 1


def test_server_errors_back_off_with_jitter_and_never_disconnect(rig, server):
    rig.connect()
    pages = [
        Answer(500, {"error": "invalid_grant"}),
        Answer(503, "<h1>Down</h1>"),
        Answer(200, "<h1>Oops</h1>"),
    ]
    server.faults.extend(pages * 3)
    rig.system.advance(minutes=20)
    at = [post.at for post in rig.system.webhooks if post.url.endswith("/token")]
    shares = [(at[n + 1] - at[n]).total_seconds() / min(5 * 2**n, 300) for n in range(9)]
    assert all(0.5 <= share <= 1.02 for share in shares)
    assert len({round(share, 1) for share in shares}) > 2
    assert rig.announced() == ["Active"]
    assert rig.state() == ("Active", None)


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("date", 600), ("9" * 400, 3600), ("whenever", 2.4), ("1e", 2.4)]
)
def test_retry_after_is_obeyed_up_to_an_hour(rig, server, header, seconds):
    if header == "date":
        header = format_datetime(rig.system.clock.now() + timedelta(seconds=601), usegmt=True)
    rig.connect()
    server.faults.append(Answer(429, "", {"Retry-After": header}))
    rig.reconcile()
    rig.reconcile(seconds=seconds - 1)
    refusal = rig.ask()
    assert (refusal.status, len(server.calls), rig.state()) == (503, 1, ("Active", "rate_limited"))
    assert 1 <= int(refusal.headers["retry-after"]) <= 4
    assert rig.reconcile(seconds=4)["Refreshed"] == 1


def test_retry_after_holds_for_that_tenants_connections_to_that_provider_alone(rig, server):
    rig.connect()
    server.faults.append(Answer(429, "", {"Retry-After": "120"}))
    rig.ask()
    rig.connect(id="same")
    rig.connect("graceful", id="other")
    rig.connect(tenant="globex")
    assert rig.reconcile()["Refreshed"] == 2
    assert (rig.ask(id="same").status, len(server.calls)) == (503, 3)
    assert rig.reconcile(seconds=121)["Refreshed"] == 2


@pytest.mark.parametrize("status", [302, 307])
def test_credentials_do_not_follow_a_redirect(rig, server, status):
    rig.connect()
    server.faults.append(Answer(status, "", {"Location": f"{server.url}/elsewhere"}))
    rig.reconcile()
    assert [call.path for call in server.calls] == ["/token"]
    assert rig.state() == ("Active", "provider_redirected")


def test_tokens_far_larger_than_kms_takes_fit(rig, server):
    rig.connect()
    access, refresh = f"{PLANTED}é" * 4000, f"{PLANTED}+/" * 4000
    server.faults.append(Answer(200, {"access_token": access, "refresh_token": refresh}))
    assert rig.token() == access
    rig.ask(rejected=access)
    assert server.sent[-1] == refresh


@pytest.mark.parametrize("status", [200, 400, 500])
def test_an_error_that_echoes_the_token_is_neither_logged_nor_stored(rig, server, status, capsys):
    rig.connect()
    server.faults.append(
        lambda call: Answer(
            status, dict.fromkeys(["error", "error_description"], call.fields["refresh_token"])
        )
    )
    assert rig.ask().status == 503
    assert rig.state() == ("Active", "provider_error")
    assert rig.leaks(capsys.readouterr().out) == []


@pytest.mark.parametrize("body_format", ["form", "json"])
@pytest.mark.parametrize("client_auth", ["basic", "body"])
def test_client_authentication_and_body_format_are_settings(rig, server, client_auth, body_format):
    options = {"client_auth": client_auth, "body_format": body_format}
    rig.deploy(provider(server, client_secret=lambda: f"{CLIENT_SECRET}:+", **options))
    rig.connect()
    rig.token()
    (call,) = server.calls
    basic = "Basic " + base64.b64encode(f"earmark:{CLIENT_SECRET}%3A%2B".encode()).decode()
    expected = (basic, None) if client_auth == "basic" else (None, f"{CLIENT_SECRET}:+")
    assert (call.headers.get("authorization"), call.fields.get("client_secret")) == expected
    assert body_format in call.headers["content-type"]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(200, ""),
        Answer(400, {"error": "invalid_token"}),
        Answer(200, {"ok": False, "error": "token_revoked"}),
    ],
)
def test_revoking_a_token_that_the_provider_does_not_know_is_done(rig, server, answer):
    rig.connect()
    rig.call("DELETE")
    server.faults.append(answer)
    rig.reconcile()
    assert rig.show()["offboarding"]["revocation"] == "Revoked"


@pytest.mark.parametrize(
    "body",
    ["OK", "Token revoked.", "null", {}, {"success": True, "errors": [], "error_code": 0, "status": 200}],
)
def test_a_revocation_is_confirmed_in_many_words(rig, server, body):
    rig.connect()
    rig.call("DELETE")
    server.faults.append(Answer(200, body))
    rig.reconcile()
    assert rig.offboarding() == ("Completed", "Revoked")


PAGE = "<!DOCTYPE html><html><title>Sign in</title></html>"


@pytest.mark.parametrize(
    "body",
    [
        PAGE,
        "<?xml version='1.0'?><Error>Denied</Error>",
        "Down for maintenance",
        "false",
        '[{"errorCode": "INVALID_SESSION_ID"}]',
        {"success": False},
        {"ok": True, "revoked": False},
        {"errors": [{"message": "Try later"}]},
        {"errorCode": "E0000011"},
        {"status": "error"},
        {"code": 503},
        {"code": "invalid_client"},
    ],
    ids=str,
)
def test_a_200_that_confirms_no_revocation_is_tried_again(rig, server, body):
    tokens = rig.connect()
    rig.call("DELETE")
    server.faults.append(Answer(200, body))
    rig.reconcile()
    assert rig.offboarding() == ("Revoking", "Pending")
    rig.reconcile(minutes=1)
    assert (server.revoked, rig.offboarding()) == ([tokens["refresh_token"]] * 2, ("Completed", "Revoked"))


def test_a_page_leaves_a_revocation_that_must_not_be_repeated_unknown(rig, server):
    rig.connect("once")
    rig.call("DELETE")
    server.faults.append(Answer(200, PAGE))
    rig.reconcile()
    assert (len(server.revoked), rig.offboarding()) == (1, ("Completed", "Unknown"))


def test_a_revocation_is_repeated_until_it_is_confirmed(rig, server):
    tokens = rig.connect()
    rig.call("DELETE")
    server.faults.extend([Answer(503, ""), lambda call: None])
    rig.reconcile()
    progress = rig.show()["offboarding"]
    assert (progress["state"], progress["errorCode"], progress["attempts"]) == (
        "Revoking",
        "provider_error",
        1,
    )
    rig.system.advance(minutes=1)
    assert server.revoked == [tokens["refresh_token"]] * 3
    assert (rig.show()["offboarding"]["state"], rig.stored("generation")) == ("Completed", [])
