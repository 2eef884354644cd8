"""Make one call with the official Python SDK and print what it saw as JSON.

client.cjs does the same in JavaScript. The Go tests judge the output.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import openai
from openai.types import CompletionUsage


@dataclass
class Outcome:
    models: list[str] = field(default_factory=list)
    text: str = ""
    finish: str = ""
    usage_events: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    error_class: str = ""
    error_status: int = 0
    error_message: str = ""

    def add_usage(self, usage: CompletionUsage | None) -> None:
        if usage is None:
            return
        self.usage_events += 1
        self.prompt_tokens = usage.prompt_tokens
        if usage.prompt_tokens_details:
            self.cached_tokens = usage.prompt_tokens_details.cached_tokens or 0

    def add_streamed_text(self, text: str | None, replica: str) -> None:
        if text and not self.text:
            # The test that kills an engine mid-answer waits for this line.
            print(json.dumps({"streaming_from": replica}), flush=True)
        self.text += text or ""


Request = dict[str, Any]
REPLICA_HEADER = "X-Headway-Replica"


def list_models(client: openai.OpenAI, _: Request, outcome: Outcome) -> None:
    outcome.models = [model.id for model in client.models.list()]


def chat(client: openai.OpenAI, request: Request, outcome: Outcome) -> None:
    reply = client.chat.completions.create(**request)
    outcome.text = reply.choices[0].message.content or ""
    outcome.finish = reply.choices[0].finish_reason
    outcome.add_usage(reply.usage)


def chat_stream(client: openai.OpenAI, request: Request, outcome: Outcome) -> None:
    stream = client.chat.completions.create(stream=True, **request)
    replica = stream.response.headers.get(REPLICA_HEADER, "")
    for chunk in stream:
        outcome.add_usage(chunk.usage)
        if "stream_options" not in request and not chunk.choices:
            raise SystemExit("a chunk has no choices, which breaks chunk.choices[0]")
        for choice in chunk.choices:
            outcome.add_streamed_text(choice.delta.content, replica)
            outcome.finish = choice.finish_reason or outcome.finish


def completion(client: openai.OpenAI, request: Request, outcome: Outcome) -> None:
    reply = client.completions.create(**request)
    outcome.text = reply.choices[0].text
    outcome.finish = reply.choices[0].finish_reason
    outcome.add_usage(reply.usage)


def responses_stream(client: openai.OpenAI, request: Request, outcome: Outcome) -> None:
    stream = client.responses.create(stream=True, **request)
    replica = stream.response.headers.get(REPLICA_HEADER, "")
    for event in stream:
        if event.type == "response.output_text.delta":
            outcome.add_streamed_text(event.delta, replica)
        elif event.type in ("response.completed", "response.incomplete"):
            outcome.finish = event.type


CALLS: dict[str, Callable[[openai.OpenAI, Request, Outcome], None]] = {
    "models": list_models,
    "chat": chat,
    "chat-stream": chat_stream,
    "completion": completion,
    "responses-stream": responses_stream,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("call", choices=CALLS)
    parser.add_argument("request", type=json.loads, help="the call's arguments as JSON")
    args = parser.parse_args()

    # The SDK's own retries would hide the gateway's failures.
    client = openai.OpenAI(
        base_url=args.base_url, api_key="test-key", max_retries=0, timeout=120
    )
    outcome = Outcome()
    try:
        CALLS[args.call](client, args.request, outcome)
    except openai.APIError as error:
        outcome.error_class = type(error).__name__
        outcome.error_status = getattr(error, "status_code", 0)
        outcome.error_message = error.message
    print(json.dumps(asdict(outcome)))


if __name__ == "__main__":
    main()
