"""A moment keeps its zone, and digits are not taken for one."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil import tz
from pydantic import AwareDatetime, BaseModel, field_validator

from earmark import App, Context
from tests.values.journeys import answered, carried, passed

app = App()
PARIS = ZoneInfo("Europe/Paris")
SUMMER = datetime(2026, 7, 1, 12, tzinfo=PARIS)


class Meeting(BaseModel):
    at: datetime


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, SUMMER),
        (datetime, datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1)),
        (datetime, datetime(2026, 3, 29, 2, 30, tzinfo=PARIS)),
        (datetime, datetime(1890, 1, 1, tzinfo=PARIS)),
        (str | AwareDatetime, SUMMER),
        (time, time(9, tzinfo=PARIS)),
        (Meeting, Meeting(at=SUMMER)),
        (dict[datetime, set[datetime]], {SUMMER: {SUMMER}}),
    ],
)
def test_a_zone_is_kept(system, annotation, value):
    assert repr(carried(system, annotation, value)[0]) == repr(value)
    assert repr(passed(system, annotation, lambda: value)) == repr([value] * 2)


@pytest.mark.parametrize("zone", [PARIS, tz.gettz("Europe/Paris")])
def test_days_are_added_by_the_zones_clock(system, zone):
    got, shown = carried(system, datetime, SUMMER.replace(tzinfo=zone))
    assert (got + timedelta(days=180)).isoformat() == "2026-12-28T12:00:00+01:00"
    assert shown == "2026-07-01T12:00:00+02:00"


@app.workflow
def inviting(ctx: Context) -> list[str]:
    ctx.signal(ctx.instance_id, "meeting", Meeting(at=SUMMER))
    ctx.signal(ctx.instance_id, "meeting", {"at": SUMMER})
    return [str(ctx.event("meeting", returns=Meeting).result().at.tzinfo) for _ in range(2)]


def test_an_event_keeps_a_zone(system):
    assert system.output(system.start(inviting)) == ["Europe/Paris"] * 2


@pytest.mark.parametrize(
    ("returns", "body", "form"),
    [
        (datetime, '"20300131"', "2030-01-31T09:30:00Z"),
        (datetime, "20300131", "2030-01-31T09:30:00Z"),
        (datetime, "20300131093000", "2030-01-31T09:30:00Z"),
        (datetime, "203001310930.0", "2030-01-31T09:30:00Z"),
        (datetime, '"2030"', "2030-01-31T09:30:00Z"),
        (list[Meeting], '[{"at": "20300131093000"}]', "2030-01-31T09:30:00Z"),
        (datetime, '"next week"', "2030-01-31T09:30:00Z"),
        (AwareDatetime, '"2030-01-31T09:30"', "2030-01-31T09:30:00Z"),
        (date, '"20300131"', "2030-01-31"),
        (date, '"20304000"', "2030-01-31"),
        (date | None, '"31/01/2030"', "2030-01-31"),
        (time, '"9am"', "09:30:00"),
    ],
)
def test_what_is_no_date_is_refused_with_the_form_that_is_expected(system, returns, body, form):
    reply, _ = answered(system, returns, body)
    assert reply.status == 422
    assert reply.json["detail"].endswith(form)
    assert reply.json["errors"][0]["message"].endswith(form)


def test_a_step_cannot_return_digits_for_a_moment_either(system):
    assert "at: Input should be a datetime" in carried(system, Meeting, {"at": "20300131"})[0].message


class Compact(BaseModel):
    on: date

    @field_validator("on", mode="before")
    @classmethod
    def parse(cls, on):
        return date.fromisoformat(on)


@pytest.mark.parametrize(
    ("returns", "body", "expected"),
    [
        (datetime, "1896082200", datetime(2030, 1, 31, 9, 30, tzinfo=UTC)),
        (datetime, '"1896082200000"', datetime(2030, 1, 31, 9, 30, tzinfo=UTC)),
        (datetime, "631152000000", datetime(1990, 1, 1, tzinfo=UTC)),
        (datetime | str, '"20300131"', "20300131"),
        (datetime | int, '"20300131"', 20300131),
        (Compact, '{"on": "20300131"}', Compact(on="2030-01-31")),
    ],
)
def test_a_unix_time_and_digits_that_the_type_reads_otherwise_are_taken(system, returns, body, expected):
    assert answered(system, returns, body)[1] == [expected]
