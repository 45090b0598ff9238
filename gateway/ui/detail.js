// One response: its timings, usage, timeline, exceptions, open questions, field verdicts and items.

import { go, isWide, link } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import { badge, byId, el, keepingFocus, tell, withProperties } from "./dom.js";
import { follow } from "./follow.js";
import { count, duration } from "./format.js";
import { code, itemNode, omittedNote, whyItEnded } from "./items.js";
import { following, promptNodes } from "./prompts.js";
import { askedNote, exceptionNodes, timelineNode } from "./timeline.js";

const POLL_MS = 1000;
const SETTLED_SECONDS = 2; // by then, another replica has written the rest of an ended run's timeline
const MEANINGS = {
  honoured: "the backend did it",
  enforced: "the gateway made it true",
  forwarded: "it went to the upstream as sent",
  ignored: "it had no effect",
};

const [facts, cancel, title, trouble] = ["facts", "cancel", "detail-title", "detail-trouble"].map(byId);

let shownId;
let watching = new AbortController();
let refreshPrompts = null;
let onChange = () => {};

export function start(whenResponsesChange) {
  onChange = whenResponsesChange;
  cancel.onclick = () => api.cancel(shownId).catch((error) => tell(trouble, error.message));
}

export async function show(id = null) {
  if (id === shownId) return;
  watching.abort();
  const { signal } = (watching = new AbortController());
  [shownId, refreshPrompts] = [id, null];
  replace(false, id ? "" : el("p.empty", "Open a response to see its timeline, items, usage and field verdicts."));
  byId("close").hidden = !id;
  if (!id) return;
  try {
    await watch(id, signal);
  } catch (error) {
    if (!signal.aborted) replace(false, el("p.error", error.message));
  }
}

/** Its questions may have been answered elsewhere. */
export const refresh = () => refreshPrompts?.().catch(() => {}); // they stay, and an answer reports the failure

function replace(canCancel, ...nodes) {
  tell(trouble, "");
  keepingFocus(
    () => {
      cancel.hidden = !canCancel;
      facts.replaceChildren(...nodes.filter(Boolean));
    },
    () => title,
  );
}

async function watch(id, signal) {
  const read = () => api.patiently(() => api.record(id, signal), signal, (error) => tell(trouble, `${error.message} Trying again…`));
  const parts = { asked: el("div"), timeline: el("div"), exceptions: el("div.output"), prompts: el("div.output") };
  let record = await read();
  if (record.tenant) {
    drawOtherTenants(record, parts);
    await watchTimeline(record, parts, signal);
    if (api.isRunning(record)) drawOtherTenants(await read(), parts);
    return;
  }
  const { output, note } = draw(record, parts);
  const timeline = watchTimeline(record, parts, signal).catch((error) => signal.aborted || tell(trouble, error.message));
  if (api.isRunning(record)) {
    await follow(record, output, note, signal);
    record = await read();
    drawTimeline(record, await api.patiently(() => api.timeline(id, signal), signal), parts);
    draw(record, parts);
    onChange();
  }
  if ([...record.input, ...record.response.output].some((item) => item.call_id || item.type.startsWith("mcp_approval"))) {
    refreshPrompts = () => showPrompts(id, parts.prompts, signal);
    refresh();
  }
  await timeline;
}

async function watchTimeline(record, parts, signal) {
  for (;;) {
    const timeline = await api.patiently(() => api.timeline(record.id, signal), signal);
    drawTimeline(record, timeline, parts);
    if (!api.isRunning(timeline) && timeline.now - timeline.ended_at > SETTLED_SECONDS) return;
    await api.sleep(POLL_MS, signal);
  }
}

/** What can have the focus is drawn only when it changes. */
function drawTimeline(record, timeline, parts) {
  parts.timeline.replaceChildren(timelineNode(record.model, timeline));
  if (!parts.asked.firstElementChild) parts.asked.replaceChildren(askedNote(timeline));
  const { exceptions } = parts;
  if (exceptions.dataset.last !== (exceptions.dataset.last = String(timeline.exceptions.at(-1)?.at))) {
    keepingFocus(() => exceptions.replaceChildren(...exceptionNodes(timeline.exceptions)), () => title);
  }
}

async function showPrompts(id, container, signal) {
  const threadId = (await api.record(id, signal)).thread;
  const thread = await api.thread(threadId, signal);
  // The last turn also shows what earlier ones have left open.
  const open = thread.open.filter((each) => each.response_id === id || thread.turns.at(-1).id === id);
  async function send(input) {
    const request = { ...thread.settings, model: thread.turns.at(-1).model, ...following(threadId, thread), input };
    const next = chat.isShowing(threadId) ? await chat.answer(input) : (await api.create(request)).id;
    go({ response: next });
    title.focus();
    onChange();
  }
  if (container.dataset.open !== (container.dataset.open = JSON.stringify([open, threadId]))) {
    keepingFocus(() => container.replaceChildren(...promptNodes(open, send)), () => title);
  }
}

function draw(record, parts) {
  const { response } = record;
  const isRunning = api.isRunning(record);
  const output = el("div.output", ...response.output.map(itemNode));
  const note = withProperties(el("p.note"), { hidden: true });
  const instructions = typeof response.instructions === "string" && {
    type: "message",
    role: "instructions",
    content: [{ text: response.instructions }],
  };
  replace(
    isRunning,
    el("div.title", el("span.name", record.model), badge(record.status)),
    origins(record),
    el("div.actions", chatLink(record.thread, "Open conversation"), !isRunning && chatLink(record.id, "Fork from here")),
    whyItEnded(response),
    parts.exceptions,
    !isRunning && figures(record),
    el("h3", "Timeline"),
    parts.asked,
    parts.timeline,
    parts.prompts,
    el("h3", "Input"),
    omittedNote(record.omitted_input),
    el("div.output", ...[instructions, ...record.input].filter(Boolean).map(itemNode)),
    el("h3", "Output"),
    response.output.length || isRunning ? output : el("p.note", "None."),
    note,
    !isRunning && el("div", el("h3", "Field verdicts"), verdicts(record.verdicts)),
    raw(response),
  );
  return { output, note };
}

/** The operator sees how another tenant's response ran, and can do nothing to it. */
function drawOtherTenants(record, parts) {
  replace(
    false,
    el("div.title", el("span.name", record.model), badge(record.status)),
    origins(record),
    el("p.note", "This response is another tenant's, so its input and output are not shown."),
    whyItEnded(record.response),
    parts.exceptions,
    !api.isRunning(record) && figures(record),
    el("h3", "Timeline"),
    parts.asked,
    parts.timeline,
  );
}

function chatLink(id, label) {
  const node = link({ chat: id, view: null }, "a.button", label);
  node.addEventListener("click", (event) => {
    if (!event.defaultPrevented) return; // it opens in a new tab
    if (!isWide()) go({ response: null }, { replace: true });
    byId("message").focus();
  });
  return node;
}

function origins({ id, tenant, created_at, response }) {
  const earlier = response.previous_response_id;
  const lines = [
    ["Id", el("code", id)],
    ["Tenant", tenant],
    ["Created", new Date(created_at * 1000).toLocaleString()],
    ["Follows", earlier && link({ response: earlier }, "a.link", el("code", earlier))],
    ["Conversation", response.conversation && el("code", response.conversation.id)],
  ];
  return el("dl.origins", ...lines.flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : [])));
}

function figures({ first_event_ms, created_at, ended_at, response: { usage } }) {
  const share = (number, what) => number > 0 && `${count(number)} ${what}`;
  const figure = (name, value, note) => el("div", el("dt", name), el("dd", value, note && el("small", note)));
  return el(
    "dl.figures",
    figure("First token", duration(first_event_ms)),
    figure("Total time", duration(ended_at && (ended_at - created_at) * 1000)),
    figure("Tokens in", count(usage?.input_tokens), share(usage?.input_tokens_details?.cached_tokens, "cached")),
    figure("Tokens out", count(usage?.output_tokens), share(usage?.output_tokens_details?.reasoning_tokens, "reasoning")),
  );
}

function verdicts(byField) {
  const rows = Object.entries(byField).map(([field, verdict]) =>
    el("tr", el("th", el("code", field)), el("td", badge(verdict)), el("td.note", MEANINGS[verdict])),
  );
  return rows.length ? el("table.verdicts", el("tbody", ...rows)) : el("p.note", "The request had no field that depends on the backend.");
}

function raw(response) {
  const details = el("details.raw", el("summary", "Response as JSON"));
  details.addEventListener("toggle", () => details.append(code(response)), { once: true });
  return details;
}
