"""The message types of agent libraries, as they are. Each is imported by its test: that takes a second."""

import json

from earmark import App
from tests.values.journeys import answered, carried, passed

app = App()
PNG = b"\x89PNG\r\n"


def test_openais_messages(system):
    from openai.types.chat import ChatCompletionMessageParam

    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.test/b.png"}}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Looking."}], "tool_calls": [call]},
        {"role": "tool", "content": [{"type": "text", "text": "A cat."}], "tool_call_id": "c1"},
        {"role": "assistant", "content": "A cat."},
    ]
    declared = list[ChatCompletionMessageParam]
    assert carried(system, declared, messages) == (messages, messages)
    assert answered(system, declared, json.dumps(messages))[1] == [messages]
    messages[-1]["reasoning_content"] = "It has whiskers."
    assert passed(system, declared, lambda: messages) == [messages] * 2


def test_openais_completion(system):
    from openai.types.chat import ChatCompletion, ParsedChatCompletion

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hi"}}
    reply = {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "new": 1,
    }
    for completion in (ChatCompletion.construct(**reply), ParsedChatCompletion[dict].construct(**reply)):
        got, _ = carried(system, ChatCompletion, completion)
        assert (got, got.to_dict()) == (completion, reply)


def test_anthropics_messages(system):
    from anthropic.types import MessageParam, TextBlock, ToolUseBlock

    result = {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "A cat."}]}
    blocks = [
        TextBlock(type="text", text="Looking."),
        ToolUseBlock(type="tool_use", id="t1", name="look", input={"n": 1}),
    ]
    messages = [
        {
            "role": "user",
            "content": [{"type": "text", "text": "What is it?", "cache_control": {"type": "ephemeral"}}],
        },
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [result]},
    ]
    assert carried(system, list[MessageParam], messages)[0] == messages
    assert passed(system, list[MessageParam], lambda: messages) == [messages] * 2
    assert answered(system, list[MessageParam], json.dumps(messages[::2]))[1] == [messages[::2]]


def test_pydantic_ais_messages(system):
    from pydantic_ai import messages as ai

    image = ai.BinaryContent(PNG, media_type="image/png")
    results = [
        image,
        [image, "text"],
        {"scan": image, "n": 1},
        ai.BinaryContent(b"text", media_type="text/plain"),
        PNG,
    ]
    messages = [
        ai.ModelRequest([ai.UserPromptPart(["What is it?", image, ai.ImageUrl("https://a.test/b.png")])]),
        ai.ModelResponse([ai.TextPart("Looking."), ai.ToolCallPart("look", {"n": 1}, "c1")], model_name="m"),
        ai.ModelRequest([ai.ToolReturnPart("look", result, "c1") for result in results]),
    ]
    assert carried(system, list[ai.ModelMessage], messages)[0] == messages
    assert passed(system, list[ai.ModelMessage], lambda: messages) == [messages] * 2
