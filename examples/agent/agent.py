"""Answers a question with a model that can run Python, all through one gateway.

gateway serve --config examples/agent/headway.yaml    # with AGENT_KEY set
export OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=$AGENT_KEY
export E2B_API_URL=http://127.0.0.1:8090 E2B_SANDBOX_URL=http://127.0.0.1:8090 E2B_API_KEY=$AGENT_KEY
pip install openai e2b-code-interpreter
python examples/agent/agent.py "What is the sum of the primes below 1000?"
"""

import json
import sys
from contextlib import ExitStack

from e2b import TimeoutException
from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]
from openai import OpenAI
from openai.types.chat import (
    ChatCompletionFunctionToolParam,
    ChatCompletionMessageParam,
)

MOST_TURNS = 10
MOST_OUTPUT = 4000
RUN_PYTHON: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "run_python",
        "description": "Runs Python as a notebook does. Variables last between calls.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string"}},
            "required": ["code"],
        },
    },
}


def run_python(sandbox: Sandbox, arguments: str) -> str:
    """Returns faults as text too, so that the model can try again."""
    try:
        run = sandbox.run_code(json.loads(arguments)["code"], timeout=60)
    except (ValueError, KeyError, TypeError, TimeoutException) as error:
        return repr(error)
    end = (run.error.traceback or run.error.value) if run.error else run.text
    return "".join([*run.logs.stdout, *run.logs.stderr, end or ""])[-MOST_OUTPUT:]


def answer(question: str) -> str:
    client = OpenAI()
    model = client.models.list().data[0].id
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": question}]
    sandbox = None
    with ExitStack() as cleanup:
        for _ in range(MOST_TURNS):
            # In a stream the gateway sees a call begin, and starts a sandbox meanwhile.
            with client.chat.completions.stream(
                model=model, messages=messages, tools=[RUN_PYTHON]
            ) as stream:
                reply = stream.get_final_completion().choices[0].message
            if not reply.tool_calls:
                return reply.content or ""
            messages.append(
                {
                    "role": "assistant",
                    "content": reply.content,
                    "tool_calls": [
                        {
                            "id": call.id,
                            "type": "function",
                            "function": {
                                "name": call.function.name,
                                "arguments": call.function.arguments,
                            },
                        }
                        for call in reply.tool_calls
                    ],
                }
            )
            sandbox = sandbox or cleanup.enter_context(Sandbox.create())
            for call in reply.tool_calls:
                output = run_python(sandbox, call.function.arguments)
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "content": output}
                )
    sys.exit(f"the model has given no answer in {MOST_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: agent.py QUESTION")
    print(answer(sys.argv[1]))
