// Calls to the gateway. URLs are relative to the page, so any prefix works.

import { key, noteAccepted, noteRefused } from "./key.js";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 3000;

export const isRunning = (response) => ["queued", "in_progress"].includes(response.status);

/** An error with no `status` got no answer from the server. */
const unreachable = () => new Error("The server cannot be reached.");

async function request(path, { body, signal, headers } = {}) {
  const options = {
    headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }), ...headers },
    signal,
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  };
  const answer = await connected(fetch(path, options), signal);
  if (answer.ok) {
    noteAccepted();
    return answer;
  }
  const refusal = await answer.json().catch(() => null);
  const message = refusal?.error?.message ?? `The server answered ${answer.status}.`;
  if (answer.status === 401) noteRefused(message);
  throw Object.assign(new Error(message), { status: answer.status });
}

async function connected(promise, signal) {
  const result = await promise.catch(() => null);
  signal?.throwIfAborted();
  if (!result) throw unreachable();
  return result;
}

const json = async (path, options) => connected((await request(path, options)).json(), options?.signal);

/** A stream that is cut off raises, like one that cannot be opened. */
async function* events(path, options) {
  const reader = (await request(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let read; !(read = await connected(reader.read(), options.signal)).done; ) {
      const lines = read.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
    }
  } finally {
    reader.cancel().catch(() => {}); // it has failed already
  }
}

export async function sleep(ms, signal) {
  await new Promise((wake) => setTimeout(wake, ms));
  signal.throwIfAborted();
}

/** Repeats a read until the server answers it or refuses it. `onWait` is told of each failure. */
export async function patiently(read, signal, onWait = () => {}) {
  for (let ms = FIRST_RETRY_MS; ; ms = Math.min(2 * ms, LONGEST_RETRY_MS)) {
    try {
      return await read();
    } catch (error) {
      if (signal.aborted || ![undefined, 429, 502, 503, 504].includes(error.status)) throw error;
      onWait(error);
    }
    await sleep(ms, signal);
  }
}

let lastUnanswered = null;

/** Starts a stored background response, and returns it. If no answer came, the same request again starts no second one. */
export async function create(fields) {
  const body = { ...fields, stream: true, background: true };
  const text = JSON.stringify(body);
  const attempt = lastUnanswered?.text === text ? lastUnanswered : { text, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  lastUnanswered = attempt;
  for await (const event of events("../v1/responses", { body, headers: { "idempotency-key": attempt.id } })) {
    lastUnanswered = null;
    return event.response;
  }
  throw unreachable();
}

const part = encodeURIComponent;
const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

export const models = async () => (await json("../v1/models")).data.map((model) => model.id);
export const response = (id, signal) => json(`../v1/responses/${part(id)}`, { signal });
export const stream = (id, after, signal) =>
  events(`../v1/responses/${part(id)}?stream=true&starting_after=${after}`, { signal });

/** A run that has ended by itself meanwhile is no failure. */
export async function cancel(id) {
  try {
    await json(`../v1/responses/${part(id)}/cancel`, { body: {} });
  } catch (error) {
    if (error.status !== 400) throw new Error(`The run was not stopped. ${error.message}`);
  }
}

export const search = (filters, signal) => json(`api/responses?${query(filters)}`, { signal });
export const record = (id, signal) => json(`api/responses/${part(id)}`, { signal });
export const timeline = (id, signal) => json(`api/responses/${part(id)}/timeline`, { signal });
export const thread = (id, signal, before) => json(`api/threads/${part(id)}?${query({ before })}`, { signal });
export const state = (id, signal) => json(`api/threads/${part(id)}/state`, { signal });
export const usage = (days, by, signal) => json(`api/usage?${query({ days, by })}`, { signal });
export const upstreams = (signal) => json("api/upstreams", { signal });
