// The state that the chat's thread has come to. It is read only while its panel is open.

import * as api from "./api.js";
import { byId, el } from "./dom.js";
import { code } from "./items.js";

const [panel, content] = ["state", "state-content"].map(byId);

let reading = new AbortController();

export function show(id) {
  panel.hidden = !id;
  if (!id) content.replaceChildren();
  panel.ontoggle = () => load(id);
  load(id);
}

async function load(id) {
  reading.abort();
  const { signal } = (reading = new AbortController());
  if (!id || !panel.open) return;
  try {
    const { state, frameworks } = await api.state(id, signal);
    content.replaceChildren(
      Object.keys(state).length ? code(state) : el("p.note", "The agent has kept nothing in ctx.conversation.state."),
      ...Object.entries(frameworks).map(([name, part]) => el("details", el("summary", `Kept by ${name}`), code(part))),
    );
  } catch (error) {
    if (!signal.aborted) content.replaceChildren(el("p.note", error.message));
  }
}
