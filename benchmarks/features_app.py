"""A workflow for each feature of `features`. Its input is the size."""

import asyncio
from datetime import timedelta

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from benchmarks import effects
from benchmarks.agent_app import search
from earmark import App, AsyncContext, Batch, Context, current_step
from earmark.pydantic_ai import EarmarkDurability

app = App()
approval = app.task("approval", payload=str)
say = app.request("say", payload=int, returns=int)
tokens = app.limit("tokens", rate=1_000_000, per=timedelta(seconds=1), concurrency=10, shared=True)


@app.step
def write(size: int) -> str:
    return effects.text(1, size)


@app.workflow
def large_output(ctx: Context, size: int) -> str:
    return ctx.step(write, size)


@app.step
def measure(text: str) -> int:
    return len(text)


@app.workflow
def large_input(ctx: Context, text: str) -> int:
    return ctx.step(measure, text)


@app.step
def look_up(number: int) -> str:
    return effects.passage(number)


@app.workflow
async def gathering(ctx: AsyncContext, count: int) -> int:
    return len(await asyncio.gather(*(ctx.step(look_up, number) for number in range(count))))


async def _respond(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    turn, turns = len(messages) // 2, int(messages[0].parts[-1].content)
    calls = [ToolCallPart("search", {"page": turn})] * (turn + 1 < turns)
    return ModelResponse([TextPart(effects.text(turn, 300)), *calls])


_agent = Agent(FunctionModel(_respond), name="researcher", tools=[search], capabilities=[EarmarkDurability()])


@app.workflow
async def researching(ctx: AsyncContext, turns: int) -> int:
    return (await _agent.run(str(turns))).usage.requests


@app.step
def stream(count: int) -> int:
    for word in effects.text(1, 20 * count).split()[:count]:
        current_step().emit(f"{word} ")
    return count


@app.workflow
def answering(ctx: Context) -> None:
    message = ctx.request(say).result()
    message.reply(ctx.step(stream, message.payload))


@app.workflow
def long_run(ctx: Context, count: int) -> int:
    ctx.step(measure, "first")
    return len(ctx.map(look_up, range(count)))


@app.step(limits=[tokens.costing(lambda number: 1 + number % 50)], priority=lambda number: number % 3)
def limited(number: int) -> str:
    return effects.passage(number)


@app.workflow
def under_a_quota(ctx: Context, count: int) -> int:
    return len(ctx.map(limited, range(count)))


@app.workflow
def publishing(ctx: Context, count: int) -> int:
    for number in range(count):
        ctx.publish("reading", [ctx.instance_id, number])
    return sum(ctx.event("summed", returns=int).result() for _ in range(count // 20))


@app.workflow(on_event="reading", batch=Batch(size=20, by=lambda reading: reading[0]))
def summing(ctx: Context, batch: list[tuple[str, int]]) -> None:
    ctx.signal(batch[0][0], "summed", len(batch))


@app.workflow
def assigning(ctx: Context, count: int) -> None:
    ctx.all(*(ctx.task(approval, effects.passage(n), assignees=[ctx.instance_id]) for n in range(count)))


@app.workflow
def paused(ctx: Context) -> int:
    return ctx.step(measure, "text")
