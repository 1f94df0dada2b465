from datetime import UTC, datetime, timedelta

import pytest

from earmark import App, Context, Scheduled, bootstrap
from earmark.testing import Killed, System, aws_error
from earmark.values import jsontext


def scheduled(*crons, waits=False, debounce=None, **options):
    app = App()
    hold = app.task("hold")

    @app.workflow(debounce=debounce)
    def job(ctx: Context, slot: Scheduled) -> str:
        if waits:
            ctx.task(hold).result()
        return slot.scheduled_at.strftime("%d %H:%M")

    for cron in crons:
        app.schedule(job, cron, **{"tenants": ["acme"]} | options)
    return app


def at(*moment):
    return datetime(2027, *moment, tzinfo=UTC)


def slots(system, tenant=None):
    return sorted(instance.output for instance in system.instances(tenant=tenant))


@pytest.mark.parametrize("overlap", ["skip", "allow"])
def test_two_ticks_at_once_start_one_run_for_each_tenant(overlap):
    app = scheduled("0 9 * * *", tenants=["acme", "globex"], overlap=overlap)
    with System(app, now=at(1, 5, 8, 30)) as system:
        system.clock.skip(minutes=31)
        rivals = []

        def tick_again_midway(call, proceed):
            if call.writes and not rivals:
                rivals.append(call)
                system.tick()
            return proceed()

        with system.intercepting(tick_again_midway):
            system.tick()
        system.tick()
        assert slots(system) == slots(system, "globex") == ["05 09:00"]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", at(3, 13), ["13 07:30", "14 07:00", "15 06:30"]),
        ("30 1 * * *", at(11, 6), ["06 05:30", "07 05:30", "08 06:30"]),
    ],
    ids=["a time that is skipped", "a time that comes twice"],
)
def test_a_daylight_saving_change_starts_one_run(cron, start, expected):
    with System(scheduled(cron, timezone="America/New_York"), now=start) as system:
        for _ in range(3):
            system.advance(hours=5, minutes=15)
            for _ in range(5):
                system.advance(minutes=30)
                system.tick()
            system.advance(hours=16, minutes=15)
        assert slots(system) == expected


@pytest.mark.parametrize(("overlap", "waiting"), [("skip", 1), ("allow", 3)])
def test_a_slot_is_skipped_while_the_last_run_is_going(overlap, waiting):
    with System(scheduled("0 * * * *", waits=True, overlap=overlap), now=at(1, 5, 8, 30)) as system:
        system.advance(hours=3)
        assert len(system.tasks()) == waiting
        for task in system.tasks():
            system.complete(task)
        system.tick()
        assert system.tasks() == []
        system.advance(hours=1)
        assert len(system.tasks()) == 1


@pytest.mark.parametrize(("overlap", "hours"), [("skip", [11]), ("allow", [9, 10, 11])])
def test_slots_missed_in_an_outage_are_caught_up(overlap, hours):
    with System(scheduled("0 * * * *", overlap=overlap), now=at(1, 5, 8, 30)) as system:
        system.clock.skip(hours=3)
        system.tick()
        assert slots(system) == [f"05 {hour:02}:00" for hour in hours]


def test_one_tenants_failure_delays_no_other_and_loses_no_slot():
    def refuse_acme(call, proceed):
        if call.writes and "acme/run" in str(call.params):
            raise aws_error()
        return proceed()

    with System(scheduled("0 9 * * *", tenants=["acme", "globex"]), now=at(1, 5, 8, 30)) as system:
        with system.intercepting(refuse_acme):
            system.advance(hours=1)
        assert (slots(system), slots(system, "globex")) == ([], ["05 09:00"])
        system.tick()
        assert slots(system) == slots(system, "globex") == ["05 09:00"]


def test_a_start_that_keeps_failing_keeps_no_other_tenants_id_beyond_an_erasure():
    def refuse_t01(call, proceed):
        if call.writes and "t01/run" in str(call.params):
            raise aws_error()
        return proceed()

    tenants = [f"t{number:02}" for number in range(51)]
    with System(scheduled("0 9 * * *", tenants=tenants), now=at(1, 5, 8, 59)) as system:
        with system.intercepting(refuse_t01):
            system.advance(minutes=3)
        (stored,) = [row for row in system.rows("state") if row["type"] == "schedule-starts"]
        assert [tenant for tenant in tenants if tenant in str(stored)] == ["t01"]
        system.tick()
        assert started(system) == tenants


def test_a_slot_too_large_for_one_tick_goes_on_in_the_next():
    tenants = [f"t{n}" for n in range(10)]
    with System(scheduled("0 9 * * *", tenants=tenants), now=at(1, 5, 8, 30)) as system:
        system.clock.skip(hours=1)
        started = []
        for _ in range(10):
            system.invoke("scheduler", remaining_seconds=0.04)
            started.append(sum(row["type"] == "head" for row in system.rows("state")))
        assert started[0] < started[-1] == 10


def started(system):
    return sorted(row["pk"].partition("/")[0] for row in system.rows("state") if row["type"] == "head")


@pytest.mark.parametrize("error", [aws_error(), Killed()], ids=["fails", "kills"])
@pytest.mark.parametrize("in_a_row", [3, 50], ids=["many targets", "few targets"])
def test_a_tenant_that_can_never_start_holds_up_no_other_and_no_later_slot(monkeypatch, error, in_a_row):
    monkeypatch.setattr("earmark.schedules.declared.TARGETS_IN_A_ROW", in_a_row)
    tenants = list("abcde")

    def refuse_b(call, proceed):
        if call.operation == "PutItem" and call.params["Item"]["pk"]["S"].startswith("b/run/"):
            raise error
        return proceed()

    app = scheduled("0,10 9 * * *", tenants=tenants, overlap="allow")
    with System(app, now=at(1, 5, 8, 59, 30)) as system:
        with system.intercepting(refuse_b):
            system.advance(minutes=18)
        assert started(system) == sorted("acde" * 2)
        system.advance(minutes=12)
        assert started(system) == sorted(tenants * 2)
        assert [row["type"] for row in system.rows("state") if "#system/schedule" in row["pk"]] == [
            "schedule-cursor"
        ]


@pytest.mark.parametrize("overlap", ["skip", "allow"])
def test_a_removed_schedule_leaves_the_index_and_counts_its_slots_from_its_return(overlap):
    app = scheduled("@daily", overlap=overlap)
    with System(app, now=at(1, 5, 0, 0, 30)) as system:
        system.redeploy(scheduled())
        system.advance(days=10)
        assert [row for row in system.rows("state") if row["pk"].startswith("#") and "due_at" in row] == []
        system.redeploy(app)
        system.advance(days=1)
        assert slots(system) == ["05 00:00", "16 00:00"]


@pytest.mark.parametrize("minutes", [32, 200], ids=["just after a slot", "hours later"])
def test_an_edit_that_is_rolled_back_makes_up_for_no_slot(minutes):
    app = scheduled("0 * * * *", overlap="allow")
    with System(app, now=at(1, 5, 8, 30)) as system:
        system.redeploy(scheduled("45 8 * * *", overlap="allow"))
        system.advance(minutes=minutes)
        system.redeploy(app)
        system.advance(hours=1)
        assert slots(system) == ["05 08:45", "05 10:00" if minutes == 32 else "05 12:00"]


@pytest.mark.parametrize("ticked", [True, False])
@pytest.mark.parametrize("overlap", ["skip", "allow"])
@pytest.mark.parametrize("cron", ["0 9,18 * * *", "0 8,9 * * *"], ids=["edited", "rolled back"])
def test_a_deploy_just_after_a_slot_neither_doubles_nor_loses_it(cron, overlap, ticked):
    with System(scheduled("0 8,9 * * *", overlap=overlap), now=at(1, 5, 7, 30)) as system:
        system.redeploy(scheduled("0 9 * * *", overlap=overlap))
        system.advance(minutes=89)
        system.advance(seconds=80, ticks=ticked)
        system.redeploy(scheduled(cron, overlap=overlap))
        system.advance(minutes=10)
        assert slots(system) == ["05 09:00"]


def test_older_code_that_meets_a_new_schedule_during_a_deploy_costs_it_no_slot():
    with System(scheduled(), now=at(1, 5, 8, 58)) as system:
        older = system.runtime
        system.redeploy(scheduled("0 9 * * *"))
        newer, system.runtime = system.runtime, older
        bootstrap.install(older)
        system.advance(minutes=4)
        system.runtime = newer
        bootstrap.install(newer)
        system.advance(minutes=10)
        assert slots(system) == ["05 09:00"]


@pytest.mark.parametrize(
    "deploys",
    [
        [{"cron": "0 9 * * *"}, {"cron": "*/20 * * * *"}],
        [{"cron": "0 9 * * *"}, {"cron": "0 8 1 1 *"}, {"cron": "@hourly"}],
        [{"cron": "@hourly"}, {"cron": "@hourly", "timezone": "Asia/Kolkata"}],
        [{"cron": "@hourly", "overlap": "allow"}, {"cron": "@hourly"}],
        [{"cron": "0 11-23 * * *"}, {"cron": "45 9 * * *"}, {"cron": "0 11-23 * * *"}],
    ],
    ids=["its cron", "twice", "its zone", "its overlap", "rolled back"],
)
def test_an_edited_schedule_waits_for_the_run_that_it_had_started(deploys):
    with System(App(), now=at(1, 5, 8, 30)) as system:
        for options in deploys:
            others = {name: value for name, value in options.items() if name != "cron"}
            system.redeploy(scheduled(options["cron"], waits=True, **others))
            system.advance(minutes=55)
        system.advance(hours=1)
        (task,) = system.tasks()
        system.complete(task)
        system.advance(hours=1)
        assert len(system.tasks()) == 1


def test_a_slot_whose_start_is_overtaken_by_the_next_slot_starts_no_second_run():
    overtaken = []

    def stall(call, proceed):
        if call.operation == "PutItem" and call.params["Item"]["sk"] == {"S": "head"} and not overtaken:
            overtaken.append(call)
            system.delete_schedule("s")
            system.put_schedule("s", "job", "* * * * *")
            system.clock.skip(seconds=40)
            system.invoke("scheduler")
        return proceed()

    with System(scheduled(waits=True), now=at(1, 5, 8, 59, 30)) as system:
        system.put_schedule("s", "job", "* * * * *")
        system.clock.skip(seconds=55)
        with system.intercepting(stall):
            system.tick()
        assert (len(overtaken), len(system.tasks())) == (1, 1)


def test_a_start_that_failed_before_an_edit_gives_way_to_a_later_slot():
    def refuse_runs(call, proceed):
        if call.operation == "PutItem" and "T09:00" in str(call.params["Item"].get("in")):
            raise aws_error()
        return proceed()

    with System(scheduled("0 9 * * *", waits=True), now=at(1, 5, 8, 59)) as system:
        with system.intercepting(refuse_runs):
            system.advance(minutes=3)
            system.redeploy(scheduled("5 9 * * *", waits=True))
            system.advance(minutes=5)
        assert len(system.tasks()) == 1
        system.advance(minutes=10)
        assert len(system.tasks()) == 1


def test_two_schedules_of_a_workflow_do_not_wait_for_each_other_even_when_one_is_removed():
    with System(scheduled("0 9 * * *", "0 10 * * *", waits=True), now=at(1, 5, 8, 30)) as system:
        system.advance(hours=2)
        _, second = system.tasks()
        system.complete(second)
        system.redeploy(scheduled("0 10 * * *", waits=True))
        system.advance(days=1)
        assert len(system.tasks()) == 2


@pytest.mark.parametrize(("cron", "hours"), [("0 * * * *", 2), ("0 9 5 1,3 *", 60 * 24)])
def test_a_slot_is_skipped_while_the_run_that_the_last_was_merged_into_is_going(cron, hours):
    app = scheduled(cron, waits=True, debounce=timedelta(minutes=5))
    with System(app, now=at(1, 5, 8, 58)) as system:
        run = system.start("job", {"scheduled_at": at(1, 1), "tenant_id": "acme"})
        system.advance(hours=hours)
        assert [instance.id for instance in system.instances()] == [run]


def test_schedules_that_differ_only_in_their_tenants_each_fire():
    app = scheduled("0 9 * * *")
    app.schedule("job", "0 9 * * *", tenants=["globex"])
    with System(app, now=at(1, 5, 8)) as system:
        system.advance(hours=2)
        assert started(system) == ["acme", "globex"]


def test_an_idle_tick_makes_the_same_calls_however_many_schedules_there_are():
    def idle_calls(count):
        app = scheduled("0 9 * * *")
        for minute in range(count):
            app.schedule("job", f"{minute} 10 * * *")
        with System(app, now=at(1, 5, 8)) as system:
            for number in range(count):
                system.put_schedule(f"s{number}", "job", "@daily")
            system.calls.clear()
            system.invoke("scheduler")
            return [(call.operation, call.params.get("IndexName")) for call in system.calls]

    assert idle_calls(1) == idle_calls(20) == [("Query", "due")] * 4


def test_a_slot_that_the_release_left_midway_goes_on_under_the_ids_that_the_release_gives():
    """The cursor's key and the run's id are those of fixtures/0.1.0.jsonl."""
    app = App()
    app.workflow("nightly")(lambda ctx, slot: None)
    app.schedule("nightly", "0 3 * * *", tenants=["done-already", "scheduled"])
    cursor = {
        "pk": {"S": "#system/schedule/d5898c79f33d9a4ea84aaa34"},
        "sk": {"S": "cursor/0"},
        "type": {"S": "schedule-cursor"},
        "v": {"N": "1"},
        "w": {"S": "8577dd84f39e"},
        "done_at": {"N": "1767582000000"},
        "slot_at": {"N": "1767668400000"},
        "position": {"S": "done-already"},
    }
    with System(App(), now=datetime(2026, 1, 6, 3, 1, tzinfo=UTC)) as system:
        table = system.runtime.settings.state_table
        system.runtime.aws.client("dynamodb").put_item(TableName=table, Item=cursor)
        system.redeploy(app)
        system.advance(hours=1)
        assert [run.id for run in system.instances(tenant="scheduled")] == ["b84ae7cfe72341a6c0030bd5"]
        assert started(system) == ["scheduled"]


def test_a_run_that_an_earlier_release_started_is_waited_for():
    """Its decision's key is that of the run's series in fixtures/0.1.0.jsonl."""
    app = App()
    app.workflow("nightly")(lambda ctx, slot: ctx.event("never").result())
    app.schedule("nightly", "0 3 * * *", tenants=["scheduled"])
    series = jsontext.digest("d5898c79f33d9a4ea84aaa34", "scheduled", "default", None)
    decision = {
        "pk": {"S": f"scheduled/schedule/{series}"},
        "sk": {"S": "turn"},
        "type": {"S": "schedule-turn"},
        "v": {"N": "1"},
        "w": {"S": "8577dd84f39e"},
        "slot_at": {"N": "1767582000000"},
        "instance_id": {"S": "going"},
    }
    with System(app, now=at(1, 5, 8)) as system:
        system.start("nightly", instance_id="going", tenant="scheduled")
        table = system.runtime.settings.state_table
        system.runtime.aws.client("dynamodb").put_item(TableName=table, Item=decision)
        system.advance(days=2)
        assert started(system) == ["scheduled"]
