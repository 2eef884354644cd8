// Makes one call with the official JavaScript SDK and prints what it saw as JSON.
// client.py does the same in Python. The Go tests judge the output.
// It is CommonJS so that NODE_PATH can point at the installed SDK.
"use strict";

const { OpenAI } = require("openai");

const REPLICA_HEADER = "X-Headway-Replica";

const outcome = { text: "", usage_events: 0 };

/** @param {import("openai").OpenAI.CompletionUsage | null | undefined} usage */
function addUsage(usage) {
  if (!usage) return;
  outcome.usage_events += 1;
  outcome.prompt_tokens = usage.prompt_tokens;
  outcome.cached_tokens = usage.prompt_tokens_details?.cached_tokens ?? 0;
}

/**
 * @param {string | null | undefined} text
 * @param {Response} response
 */
function addStreamedText(text, response) {
  if (text && !outcome.text) {
    // The test that kills an engine mid-answer waits for this line.
    console.log(JSON.stringify({ streaming_from: response.headers.get(REPLICA_HEADER) ?? "" }));
  }
  outcome.text += text ?? "";
}

/** @type {Record<string, (client: OpenAI, request: any) => Promise<void>>} */
const calls = {
  async models(client) {
    outcome.models = [];
    for await (const model of client.models.list()) outcome.models.push(model.id);
  },

  async chat(client, request) {
    const reply = await client.chat.completions.create(request);
    outcome.text = reply.choices[0].message.content;
    outcome.finish = reply.choices[0].finish_reason;
    addUsage(reply.usage);
  },

  async "chat-stream"(client, request) {
    const { data, response } = await client.chat.completions.create({ ...request, stream: true }).withResponse();
    for await (const chunk of data) {
      addUsage(chunk.usage);
      if (!request.stream_options && chunk.choices.length === 0) {
        throw new Error("a chunk has no choices, which breaks chunk.choices[0]");
      }
      for (const choice of chunk.choices) {
        addStreamedText(choice.delta.content, response);
        outcome.finish = choice.finish_reason ?? outcome.finish;
      }
    }
  },

  async completion(client, request) {
    const reply = await client.completions.create(request);
    outcome.text = reply.choices[0].text;
    outcome.finish = reply.choices[0].finish_reason;
    addUsage(reply.usage);
  },

  async "responses-stream"(client, request) {
    const { data, response } = await client.responses.create({ ...request, stream: true }).withResponse();
    for await (const event of data) {
      if (event.type === "response.output_text.delta") {
        addStreamedText(event.delta, response);
      } else if (event.type === "response.completed" || event.type === "response.incomplete") {
        outcome.finish = event.type;
      }
    }
  },
};

async function main() {
  const [baseURL, call, request] = process.argv.slice(2);
  if (request === undefined || !Object.hasOwn(calls, call)) {
    throw new Error(`usage: client.cjs BASE_URL ${Object.keys(calls).join("|")} REQUEST_JSON`);
  }
  // The SDK's own retries would hide the gateway's failures.
  const client = new OpenAI({ baseURL, apiKey: "test-key", maxRetries: 0, timeout: 120_000 });
  try {
    await calls[call](client, JSON.parse(request));
  } catch (error) {
    if (!(error instanceof OpenAI.APIError)) throw error;
    outcome.error_class = error.constructor.name;
    outcome.error_status = error.status ?? 0;
    outcome.error_message = error.message;
  }
  console.log(JSON.stringify(outcome));
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
