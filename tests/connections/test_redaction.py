import base64
import json
import re
from urllib.parse import quote, urlencode

import pytest

from earmark import current_step
from tests.connections.token_server import PLANTED


def test_a_secret_is_redacted_however_an_error_spells_it(rig):
    def careless(reject_first):
        key = current_step().access_token("crm")
        spellings = [
            *(urlencode({"key": key}), quote(key), quote(quote(key, safe="")), quote(key).lower()),
            *(repr(key), repr(key.encode()), repr(f'"{key}"'), repr(json.dumps(key))),
            *(json.dumps(key), json.dumps(key).replace("/", "\\/")),
        ]
        raise ValueError(" ".join(spellings))

    rig.call("PUT", json={"apiKey": f"{PLANTED}+a/b é'\\\nc=="}).checked()
    rig.system.replace_step("use_token", careless)
    run = rig.system.start("needs_token", False)
    rig.system.advance(minutes=1)
    assert rig.system.instance(run).error["message"].count("[redacted]") == 10
    assert rig.leaks(str(rig.system.journal(run))) == []


def test_whitespace_around_an_imported_secret_is_dropped(rig):
    for body in ({"apiKey": f" {PLANTED}\n"}, {"provider": "strict", "accessToken": f"{PLANTED}\r\n"}):
        rig.call("PUT", json=body).checked()
        assert rig.token() == PLANTED
    assert "needs an accessToken" in rig.call("PUT", json={"provider": "strict", "refreshToken": " "}).text


@pytest.mark.parametrize("before", ["", "u:", "api:"])
def test_a_secret_in_a_basic_header_is_redacted(rig, before):
    def careless(reject_first):
        key = current_step().access_token("crm")
        raise ValueError(f"Basic {base64.b64encode(f'{before}{key}:'.encode()).decode()}")

    rig.call("PUT", json={"apiKey": f"{PLANTED}-0123456789"}).checked()
    rig.system.replace_step("use_token", careless)
    run = rig.system.start("needs_token", False)
    rig.system.advance(minutes=1)
    assert re.search(r"Basic .{0,6}\[redacted\].{0,5}$", rig.system.instance(run).error["message"])
