"""The simulated app. Its workflows report their values to the ledger, which compares them across replays."""

import json
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, Field

from earmark import (
    App,
    Cancelled,
    ChildFailed,
    Context,
    Event,
    Fatal,
    Handle,
    InboundRequest,
    Retry,
    RetryAfter,
    Scheduled,
    StepFailed,
    TaskFailed,
    TimedOut,
    Webhook,
    current_step,
)
from earmark.core.errors import Conflict
from simulation import variables
from simulation.faults import Fault
from simulation.plan import CRON_MINUTES
from simulation.provider import PROVIDERS
from simulation.receiver import HOOK_URL
from simulation.sightings import Sighting
from simulation.world import World

TENANTS = ("acme", "globex", "initech")

app = App(
    webhooks=[Webhook(HOOK_URL, secret="whsec_c2ltdWxhdGlvbg==", runs=["Faulted", "Interrupted"])],
    providers=PROVIDERS,
)
review = app.task("review")

# Injected kills use up attempts, so a step that is meant to succeed needs many.
MANY_ATTEMPTS = Retry(attempts=1000, backoff=timedelta(seconds=1), max_backoff=timedelta(seconds=5))


class Current:
    """The current seed's state. It is global because steps and workflows are declared once for all seeds."""

    world: World
    fixed: set[str]
    """The labels of jobs and steps that have stopped failing."""


class Job(BaseModel):
    """The input of every workflow here but the scheduled one. Each reads only the fields that it needs."""

    label: str
    """Unique in the simulation. It starts with the tenant."""
    seconds: float | None = None
    style: str = ""
    """Selects a variant of the workflow's or the step's behaviour."""
    styles: list[str] = []
    answers: list[Any] = []
    count: int = 0
    peer: str = ""
    """The run, correlation id or connection that the workflow addresses."""
    padding: str = ""

    @property
    def timeout(self) -> timedelta | None:
        return None if self.seconds is None else timedelta(seconds=self.seconds)

    def part(self, name: object, style: str = "") -> "Job":
        return Job(label=f"{self.label}/{name}", style=style, padding=self.padding)


def side_effect(label: str) -> dict[str, Any]:
    """Stand in for a step's side effect. The result differs on each execution, so a repeat shows."""
    world, step = Current.world, current_step()
    world.loop.check_alive()
    world.recorder.expect(label.startswith(f"{step.tenant_id}/"), "G6", f"{label} ran as {step.tenant_id}.")
    variables.expect_no_litter(world.recorder, label)
    variables.litter.set(label)
    caller = variables.caller.get()
    world.recorder.expect(caller in (None, label), "G6", f"{label} has the variables of {caller}.")
    number = world.ledger.step_began(label, step.idempotency_key)
    world.recorder.note("step", label)
    world.loop.pause(world.chance.span_ms(200))
    if world.faults.occurs(Fault.KILL_AFTER):
        world.loop.kill()
    return {"label": label, "execution": number, "padding": world.plan.padding}


@app.step(retry=MANY_ATTEMPTS)
def work(label: str, style: str) -> dict[str, Any]:
    """Succeed, unless `style` is one of these.

    "flaky" fails until its third attempt. "limited" is rate limited once. "brittle" fails until its job is in
    `Current.fixed`. "slow" takes 30% of the worker's timeout.
    """
    effect = side_effect(label)
    if style == "flaky" and current_step().attempt < 3:
        raise ConnectionError("The step failed on purpose.")
    if style == "limited" and label not in Current.fixed:
        Current.fixed.add(label)
        raise RetryAfter(2)
    if style == "brittle" and label.rpartition("/")[0] not in Current.fixed:
        raise Fatal("Broken until it is fixed.")
    if style == "slow":
        Current.world.loop.pause(Current.world.plan.worker_seconds * 300)
    return effect


@app.step(retry=Retry(attempts=2))
def deadly(label: str) -> None:
    """Kill the worker on every attempt."""
    side_effect(label)
    Current.world.loop.kill()


@app.step(retry=MANY_ATTEMPTS)
def call_api(label: str, connection: str) -> dict[str, Any]:
    """Get an access token. The first attempt puts it in an error (G8), and later ones have it replaced."""
    effect, step = side_effect(label), current_step()
    try:
        token = step.access_token(connection)
        if step.attempt == 1:
            raise ConnectionError(f"A client library quotes the token {token}.")
        step.access_token(connection, rejected=token)
    except Conflict as refusal:
        if refusal.code == "disconnected" and label in Current.world.ledger.recorded:
            raise ConnectionError("A stale worker ran the step after the disconnect.") from None
        raise
    return effect


def checked(job: Job, name: str, value: Any, guarantee: str = "G2") -> Any:
    """Return `value`, and have it checked that every replay gets the same."""
    variables.expect_no_litter(Current.world.recorder, job.label)
    Current.world.ledger.sightings.see(Sighting(f"{job.label}/{name}", value, guarantee))
    return value


def do_work(ctx: Context, job: Job, name: str, style: str = "") -> None:
    token = variables.caller.set(f"{job.label}/{name}")
    try:
        checked(job, name, ctx.step(work, f"{job.label}/{name}", style))
    finally:
        variables.caller.reset(token)


def answer_of(job: Job, name: str, handle: Handle[Any]) -> Any:
    try:
        return checked(job, name, handle.result())
    except (TimedOut, TaskFailed, ChildFailed) as error:
        return checked(job, name, error.error_type)


@app.workflow
def leaf(ctx: Context, job: Job) -> str:
    do_work(ctx, job, "work")
    if job.style == "faults":
        raise ArithmeticError(job.label)
    if job.style == "waits":
        ctx.task(review, job.label).result()
    return job.label


@app.workflow
def reference(ctx: Context, job: Job) -> list[Any]:
    """One step, one task with a timeout, and one child of one step."""
    do_work(ctx, job, "prepare")
    heartbeat = job.timeout and job.timeout / 2 if job.style == "heartbeat" else None
    task = ctx.task(review, [job.label, job.padding], timeout=job.timeout, heartbeat=heartbeat)
    return [
        answer_of(job, "answer", task),
        answer_of(job, "child's answer", ctx.child(leaf, job.part("child"))),
    ]


@app.workflow
def race(ctx: Context, job: Job) -> int | None:
    """Wait for the first of several handles, then for one more task, so that the choice is replayed."""
    handles: list[Handle[Any]] = [ctx.task(review, f"{job.label}/{number}") for number in range(job.count)]
    if job.style == "first":
        handles += [ctx.timer(job.timeout or timedelta(days=9)), ctx.child(leaf, job.part("child", "waits"))]
        winner: Handle[Any] | None = ctx.first(*handles)
    else:
        winner = ctx.wait(*handles, timeout=job.timeout)
    place: int | None = checked(job, "winner", winner and handles.index(winner))
    do_work(ctx, job, f"after-{place}")
    checked(job, "time and chance", [ctx.now(), ctx.uuid()])
    gate = ctx.task(review, "gate")
    checked(job, "link", gate.url.partition("#")[0])
    gate.result()
    return place


@app.workflow
def listener(ctx: Context, job: Job) -> list[Any]:
    def wait() -> Handle[Any]:
        returns: Any = dict[str, str] if job.count == 1 else Any
        return ctx.event("news", job.peer, returns=returns, timeout=job.timeout)

    handles = [wait() for _ in range(job.count)] if job.style == "together" else None
    return [answer_of(job, f"event {n}", handles[n] if handles else wait()) for n in range(job.count)]


@app.workflow
def fan_out(ctx: Context, job: Job) -> Any:
    try:
        children = [ctx.child(leaf, job.part(n, style)) for n, style in enumerate(job.styles)]
        ctx.child(leaf, job.part("detached"), detached=True)
        return checked(job, "children", list(ctx.all(*children)))
    except ChildFailed as error:
        return checked(job, "children", {"type": error.error_type, "message": error.message})
    except Cancelled:
        do_work(ctx, job, "undo")
        raise


@app.workflow
def sender(ctx: Context, job: Job) -> None:
    for number in range(job.count):
        ctx.signal(job.peer, "poke", [f"{job.label}/{number}", job.padding])
    ctx.publish("ping", job.part("echo"))
    ctx.publish("news", {"id": f"{job.label}/news"}, correlation_id=job.peer, start=False)


@app.workflow
def inbox(ctx: Context, job: Job) -> list[Any]:
    pokes = [answer_of(job, f"poke {n}", ctx.event("poke"))[0] for n in range(job.count)]
    return [sorted(pokes), answer_of(job, "one too many", ctx.event("poke", timeout=job.timeout))]


@app.workflow(on_event="ping")
def echo(ctx: Context, job: Job) -> None:
    checked(job, "run", ctx.instance_id)
    do_work(ctx, job, "work")


@app.workflow
def fragile(ctx: Context, job: Job) -> Any:
    """Fault with a task open and an event just published, until the job is fixed."""
    ctx.publish("ping", job.part("echo"))
    task = ctx.task(review, job.label)
    do_work(ctx, job, "brittle", "brittle")
    return task.result()


@app.workflow
def ward(ctx: Context, job: Job) -> str:
    """Fault until the job is fixed, then return this run's id."""
    do_work(ctx, job, ctx.instance_id, "brittle")
    return ctx.instance_id


@app.workflow
def guardian(ctx: Context, job: Job) -> str:
    """Return the output of a child that faults at first."""
    return ctx.child(ward, job).result()


@app.workflow
def rounds(ctx: Context, job: Job) -> list[Any]:
    """Collect the answers to `count` tasks, and restart between them."""
    part = job.part(len(job.answers))
    do_work(ctx, part, "work")
    ctx.publish("ping", part.part("echo"))
    answers = [*job.answers, answer_of(part, "answer", ctx.task(review, part.label))]
    if len(answers) < job.count:
        ctx.restart(job.model_copy(update={"answers": answers}))
    return answers


@app.workflow
def trying(ctx: Context, job: Job) -> list[str]:
    """Run a step or a sleep for each of `styles`, and return how each ended."""
    outcomes = []
    for number, style in enumerate(job.styles):
        with ctx.scope(number):
            try:
                if style == "deadly":
                    ctx.step(deadly, f"{job.label}/{number}")
                elif style == "sleep":
                    ctx.sleep(job.timeout or timedelta())
                else:
                    do_work(ctx, job, str(number), style)
                outcomes.append("done")
            except StepFailed as error:
                outcomes.append(error.error_type)
    return outcomes


@app.workflow
def sync(ctx: Context, job: Job) -> None:
    for number in range(job.count):
        checked(job, str(number), ctx.step(call_api, f"{job.label}/{number}", job.peer))
        ctx.sleep(job.timeout or timedelta())


class Accepted(BaseModel):
    kind: str | None = Field(default=None, validation_alias="accepted")
    label: str = ""
    scan: bytes = b""
    padding: str = ""


class Declined(BaseModel):
    """Its JSON alone decodes to an Accepted, or not at all."""

    kind: str | None = None
    label: str = ""
    scan: bytes = b""
    padding: str = ""


class Envelope(BaseModel):
    label: str
    id: int = Field(default_factory=lambda: Current.world.chance.getrandbits(32))


verdict = app.task("verdict", payload=Envelope, returns=Accepted | Declined)


def _declined(job: Job) -> Declined:
    return Declined(label=f"{job.label}/decide", scan=b"\xff\x00", padding=job.padding)


def _expect_same(job: Job, where: str, value: BaseModel, given: BaseModel) -> None:
    same = value == given and value.model_fields_set == given.model_fields_set
    Current.world.recorder.expect(same, "G9", f"In {job.label}, {where} arrived as {value!r:.200}.")


@app.step(retry=MANY_ATTEMPTS)
def decide(job: Job, envelope: Envelope) -> Accepted | Declined:
    side_effect(f"{job.label}/decide")
    return _declined(job)


class Parcel(Job):
    content: Accepted | Declined | None = None


@app.workflow
def forward(ctx: Context, parcel: Parcel) -> Accepted | Declined | None:
    return parcel.content


@app.workflow
def courier(ctx: Context, parcel: Parcel) -> str:
    """Pass one value through a step, a child, a signal and a restart, and take another from a task."""
    given = _declined(parcel)
    if parcel.content:
        _expect_same(parcel, "the input", parcel.content, given)
        answer = ctx.task(verdict, Envelope(label=parcel.label)).result()
        _expect_same(parcel, "the task's result", answer, Declined(kind="declined"))
        return "delivered"
    made = ctx.step(decide, parcel, Envelope(label=parcel.label))
    _expect_same(parcel, "the step's result", made, given)
    filled = parcel.model_copy(update={"content": made})
    returned = ctx.child(forward, filled).result()
    _expect_same(parcel, "the child's output", returned or parcel, given)
    ctx.signal(ctx.instance_id, "parcel", made)
    _expect_same(parcel, "the signal", ctx.event("parcel", returns=Accepted | Declined).result(), given)
    return ctx.restart(filled)


@app.workflow
def nightly(ctx: Context, slot: Scheduled) -> int:
    checked(Job(label=f"{slot.tenant_id}/slot/{slot.scheduled_at.minute}"), "run", ctx.instance_id)
    return slot.scheduled_at.minute


app.schedule(nightly, f"1-{CRON_MINUTES} 0 1 1 *", tenants=list(TENANTS[:2]), overlap="allow")


@app.workflow
def pacing(ctx: Context, job: Job) -> None:
    """Keeps writing for as long as it is let. Only an erasure ends it."""
    ctx.sleep(timedelta(seconds=job.seconds or 0))
    ctx.restart(job)


@app.inbound("batch")
def hooked(request: InboundRequest) -> list[Event]:
    variables.litter.set("a hook")
    return [Event("arrived", label, idempotency_key=label) for label in json.loads(request.body)]


@app.source("batch")
def queued(record: Any) -> list[Event]:
    variables.litter.set("a source")
    tenant, *labels = record.body.split()
    return [Event("arrived", label, tenant=tenant) for label in labels]


@app.workflow(on_event="arrived")
def arriving(ctx: Context, label: str) -> None:
    pass
