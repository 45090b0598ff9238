// One response: its timings, usage, field verdicts and items.

import * as api from "./api.js";
import { badge, byId, duration, el, linkTo } from "./dom.js";
import { itemNode, streamInto, whyItEnded } from "./items.js";

const POLL_MS = 1000;
const MEANINGS = {
  honoured: "the backend did it",
  enforced: "the gateway made it true",
  ignored: "it had no effect",
};

const [facts, cancel] = ["facts", "cancel"].map(byId);

let watching = new AbortController();

/** Shows this response, or none, until another is opened. */
export async function open(id, onEnd) {
  watching.abort();
  const { signal } = (watching = new AbortController());
  cancel.hidden = true;
  byId("close").hidden = !id;
  if (!id) return facts.replaceChildren(el("p.empty", "Open a response to see its items, timings, usage and field verdicts."));
  cancel.onclick = () => api.cancel(id).catch((error) => facts.prepend(el("p.error", error.message)));
  try {
    let record = await api.inspect(id, signal);
    let output = show(record);
    facts.scrollTop = 0;
    if (!api.isRunning(record)) return;
    while (api.isRunning(record)) {
      if (record.replayable) {
        output.replaceChildren();
        const showEvent = streamInto(output);
        for await (const event of api.follow(id, signal)) showEvent(event);
      }
      const earlier = JSON.stringify(record);
      record = await api.inspect(id, signal);
      if (JSON.stringify(record) !== earlier) output = show(record);
      if (api.isRunning(record)) await new Promise((wake) => setTimeout(wake, POLL_MS));
    }
    onEnd();
  } catch (error) {
    if (signal.aborted) return;
    cancel.hidden = true;
    facts.replaceChildren(el("p.error", error.message));
  }
}

/** Returns the node that holds the output. */
function show(record) {
  const { response } = record;
  const output = el("div.output", ...response.output.map(itemNode));
  const instructions = typeof response.instructions === "string" && {
    type: "message",
    role: "instructions",
    content: [{ text: response.instructions }],
  };
  cancel.hidden = !api.isRunning(record);
  facts.replaceChildren(
    el("div.title", el("span.name", record.model), badge(record.status)),
    origins(record),
    whyItEnded(response) ?? "",
    api.isRunning(record) ? "" : el("div", figures(record), el("h3", "Field verdicts"), verdicts(record.verdicts)),
    el("h3", "Input"),
    el("div.output", ...[instructions, ...record.input].filter(Boolean).map(itemNode)),
    el("h3", "Output"),
    response.output.length || api.isRunning(record) ? output : el("p.note", "None."),
    raw(response),
  );
  return output;
}

function origins({ id, created_at, response }) {
  const earlier = response.previous_response_id;
  const lines = [
    ["Id", el("code", id)],
    ["Created", new Date(created_at * 1000).toLocaleString()],
    ["Follows", earlier && linkTo(earlier, "a.link", el("code", earlier))],
    ["Conversation", response.conversation && el("code", response.conversation.id)],
  ];
  return el("dl.origins", ...lines.flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : [])));
}

function figures({ first_event_ms, duration_ms, response: { usage } }) {
  const count = (number) => number?.toLocaleString() ?? "–";
  const share = (number, what) => number > 0 && `${count(number)} ${what}`;
  const figure = (name, value, note) => el("div", el("dt", name), el("dd", value, note && el("small", note)));
  return el(
    "dl.figures",
    figure("First token", duration(first_event_ms)),
    figure("Total time", duration(duration_ms)),
    figure("Tokens in", count(usage?.input_tokens), share(usage?.input_tokens_details?.cached_tokens, "cached")),
    figure("Tokens out", count(usage?.output_tokens), share(usage?.output_tokens_details?.reasoning_tokens, "reasoning")),
  );
}

function verdicts(byField) {
  const rows = Object.entries(byField).map(([field, verdict]) =>
    el("tr", el("th", el("code", field)), el("td", badge(verdict)), el("td.note", MEANINGS[verdict])),
  );
  return rows.length ? el("table", el("tbody", ...rows)) : el("p.note", "The request had no field that depends on the backend.");
}

function raw(response) {
  const details = el("details.raw", el("summary", "Response as JSON"));
  details.addEventListener("toggle", () => details.append(el("pre", JSON.stringify(response, null, 2))), { once: true });
  return details;
}
