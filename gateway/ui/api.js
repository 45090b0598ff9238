// Calls to the gateway. URLs are relative to the page, so any prefix works.

import { byId } from "./dom.js";

const KEY = `gateway key for ${location.pathname}`;

export const isRunning = (response) => ["queued", "in_progress"].includes(response.status);

export function askForKey(reason) {
  const dialog = byId("key-dialog");
  if (dialog.open) return;
  byId("key-reason").textContent = reason;
  dialog.showModal();
}

export function setKey(key) {
  sessionStorage.setItem(KEY, key);
}

async function request(path, body, signal) {
  const key = sessionStorage.getItem(KEY);
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const options = { headers, signal, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const answer = await fetch(path, options).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (answer.ok) return answer;
  const refusal = await answer.json().catch(() => null);
  const message = refusal?.error?.message ?? `The server answered ${answer.status}.`;
  throw Object.assign(new Error(message), { status: answer.status, keyWasSent: Boolean(key) });
}

const json = async (...call) => (await request(...call)).json();

async function* events(...call) {
  const reader = (await request(...call)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

const at = (id) => `responses/${encodeURIComponent(id)}`;

export const models = async () => (await json("../v1/models")).data.map((model) => model.id);
export const list = (before) => json(before ? `api/responses?before=${before}` : "api/responses");
export const inspect = (id, signal) => json(`api/${at(id)}`, null, signal);
export const create = (body) => events("../v1/responses", body);
export const follow = (id, signal) => events(`../v1/${at(id)}?stream=true`, null, signal);
export const cancel = (id) => json(`../v1/${at(id)}/cancel`, {});
