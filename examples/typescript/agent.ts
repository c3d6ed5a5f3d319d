// One step of an agent over HTTP: recall, answer, log the exchange, and report how it went.
//
//     keepworth serve             # in one terminal
//     npm install && npm start    # in another, in this folder
//
// `npm start` generates keepworth.d.ts from the server's OpenAPI document, so every path and body is checked.
// KEEPWORTH_URL and KEEPWORTH_API_KEY name another server.

import { randomUUID } from "node:crypto";
import createClient from "openapi-fetch";
import type { paths } from "./keepworth.js";

const { KEEPWORTH_URL = "http://127.0.0.1:8750", KEEPWORTH_API_KEY } = process.env;
const keepworth = createClient<paths>({
  baseUrl: KEEPWORTH_URL,
  headers: KEEPWORTH_API_KEY ? { Authorization: `Bearer ${KEEPWORTH_API_KEY}` } : {},
});

async function ok<T>(request: Promise<{ data?: T; error?: { error: string } }>): Promise<T> {
  const { data, error } = await request;
  if (data === undefined) throw new Error(error?.error ?? "Keepworth gave no answer.");
  return data;
}

/** Put your model here, with `memory` in its system message. */
async function answer(memory: string, question: string): Promise<string> {
  console.log(`${memory}\n> ${question}`);
  return "Noted.";
}

async function step(bank: string, conversation: string, question: string): Promise<string> {
  const params = { path: { bank } };
  const task = randomUUID();
  const found = await ok(
    keepworth.POST("/v1/banks/{bank}/recall", { params, body: { query: question, task, prompt: true } }),
  );
  const messages = [
    { role: "user", content: question },
    { role: "assistant", content: await answer(found.prompt ?? "", question) },
  ];
  await ok(keepworth.POST("/v1/banks/{bank}/messages", { params, body: { messages, conversation, task } }));
  return task;
}

/** Only a script needs this: it asks again sooner than a person could. */
async function flush(barrier?: number[]): Promise<void> {
  const flushed = await ok(keepworth.POST("/v1/flush", { body: { barrier } }));
  if (!flushed.done) await flush(flushed.barrier);
}

await step("alice", randomUUID(), "I am allergic to peanuts.");
await flush();
const task = await step("alice", randomUUID(), "Which snack should I pack for the train?");

// A bad event becomes a dead letter and does not fail its batch, so read the receipt.
const receipt = await ok(
  keepworth.POST("/v1/events", { body: [{ type: "outcome", bank: "alice", task, success: true }] }),
);
if (receipt.refused) throw new Error(receipt.refusals?.[0].reason);
await flush();
