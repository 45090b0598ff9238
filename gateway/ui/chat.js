// The chat. Each turn is a background response, so it is stored, listed and can be cancelled.

import * as api from "./api.js";
import { badge, byId, el, linkTo } from "./dom.js";
import { itemNode, streamInto, whyItEnded } from "./items.js";

const [model, otherModel, message, turns, transcript] = ["model", "other-model", "message", "turns", "transcript"].map(byId);

let previous = null; // the last response that the next turn can follow
let unanswered = []; // its calls, whose results the next message gives
let turn = null; // the one under way
let onChange = () => {};

export function start(whenResponseChanges) {
  onChange = whenResponseChanges;
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    if (turn || !message.value.trim()) return;
    const text = message.value;
    message.value = "";
    send(inputFor(text), text);
  };
  message.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  };
  model.onchange = () => {
    otherModel.hidden = model.value !== "";
    if (!otherModel.hidden) otherModel.focus();
  };
  byId("stop").onclick = stop;
  byId("new-chat").onclick = reset;
}

export async function loadModels() {
  const names = await api.models();
  model.replaceChildren(...names.map((name) => new Option(name, name)), new Option("Another name…", ""));
  otherModel.hidden = model.value !== "";
}

/** Whether there was anything to stop. */
export function stop() {
  if (!turn) return false;
  turn.stopped = true;
  if (turn.id) api.cancel(turn.id).catch(() => {}); // it ended first, and its stream says how
  return true;
}

export function reset() {
  stop();
  [previous, unanswered, turn] = [null, [], null];
  turns.replaceChildren();
  showState();
  message.focus();
}

function showState() {
  byId("welcome").hidden = turns.hasChildNodes();
  byId("send").hidden = Boolean(turn);
  byId("stop").hidden = !turn;
  turns.ariaBusy = String(Boolean(turn));
  message.placeholder = unanswered.length ? `The result of ${unanswered.map((c) => c.name).join(" and ")}` : "Send a message";
}

function moreFields() {
  try {
    return JSON.parse(byId("fields").value.trim() || "{}");
  } catch (error) {
    throw new Error(`The request fields are not JSON. ${error.message}`);
  }
}

function inputFor(text) {
  if (!unanswered.length) return [{ type: "message", role: "user", content: [{ type: "input_text", text }] }];
  return unanswered.map((call) => ({ type: `${call.type}_output`, call_id: call.call_id, output: text }));
}

function approvalButtons(requests) {
  const button = (kind, label, approve) => {
    const input = requests.map(({ id }) => ({ type: "mcp_approval_response", approval_request_id: id, approve }));
    return Object.assign(el(kind, label), { onclick: () => send(input) });
  };
  return el("div.foot.approval", button("button.primary", "Approve", true), button("button", "Decline", false));
}

async function send(input, text = "") {
  const own = (turn = {});
  turns.querySelector(".approval")?.remove();
  const [output, foot] = [el("div.output"), el("div.foot", badge("in_progress"))];
  turns.append(el("div.turn", ...input.map(itemNode), output, foot));
  showState();
  transcript.scrollTop = transcript.scrollHeight;
  const follow = followEnd();
  try {
    const request = { model: model.value || otherModel.value, previous_response_id: previous, ...moreFields() };
    const show = streamInto(output);
    let response;
    for await (const event of api.create({ ...request, input, stream: true, background: true })) {
      show(event);
      response = event.response ?? response;
      if (event.type === "response.created") {
        own.id = response.id;
        if (own.stopped) api.cancel(own.id).catch(() => {});
        if (turn === own) onChange(own.id);
      }
    }
    if (!response) throw new Error("The stream ended before the response began.");
    if (api.isRunning(response)) ({ response } = await api.inspect(own.id)); // a cancel has no event
    const tokens = response.usage && el("span", `${response.usage.output_tokens.toLocaleString()} tokens`);
    foot.replaceWith(
      whyItEnded(response) ?? "",
      el("div.foot", badge(response.status), el("span", response.model), tokens, linkTo(own.id, "a.link", "Inspect")),
    );
    if (turn === own && response.status !== "failed" && response.store !== false) {
      previous = own.id;
      unanswered = response.output.filter(
        (item) => ["function_call", "custom_tool_call"].includes(item.type) && item.status === "completed",
      );
      const requests = response.output.filter((item) => item.type === "mcp_approval_request");
      if (requests.length) output.after(approvalButtons(requests));
    }
  } catch (error) {
    foot.replaceWith(el("p.error", error.message));
    if (!own.id) message.value ||= text;
  }
  follow.stop();
  if (turn !== own) return;
  turn = null;
  showState();
  onChange();
}

/** Keeps the newest text in view, unless the reader has scrolled up. */
function followEnd() {
  let height = transcript.scrollHeight;
  const catchUp = () => {
    if (height - transcript.scrollTop - transcript.clientHeight < 40) transcript.scrollTop = transcript.scrollHeight;
    height = transcript.scrollHeight;
  };
  const observer = new ResizeObserver(catchUp);
  observer.observe(turns);
  return { stop: () => (observer.disconnect(), catchUp()) };
}
