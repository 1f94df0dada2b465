import pytest

from earmark import App, Context

app = App()


@app.workflow
def dice(ctx: Context) -> None:
    for _ in range(105):
        ctx.uuid()


@pytest.mark.earmark(app)
def test_the_command_line_reads_a_long_journal_once(earmark, system, server, monkeypatch):
    monkeypatch.setattr("earmark.api.wire.MAX_PAGE_SIZE", 100)
    run = system.start(dice)
    assert len(earmark("instances", "show", run, "--json").json["journal"]) == 105
    assert sum("/journal" in request for request in server.requests) == 1
