// The stored responses, newest first.

import * as api from "./api.js";
import { badge, byId, duration, el, linkTo } from "./dom.js";

const list = byId("list");
const rows = new Map(); // by id: {summary, node}

let next = null; // where the older ones start
let selected = null;
let epoch = 0; // answers to calls from before a reset are dropped

export function start(onTrouble) {
  byId("older").onclick = () => showOlder().catch(onTrouble);
  list.onkeydown = (event) => {
    const row = event.target.closest("li");
    const neighbour = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    if (!neighbour) return;
    event.preventDefault();
    neighbour.firstChild.focus();
  };
}

export function reset() {
  epoch += 1;
  rows.clear();
  list.replaceChildren();
}

export const hasRunning = () => [...rows.values()].some((row) => api.isRunning(row.summary));

export function select(id) {
  selected = id;
  for (const [each, { node }] of rows) node.firstChild.ariaCurrent = each === id ? "true" : null;
}

export async function refresh() {
  const asked = epoch;
  const page = await api.list();
  const ids = new Set(page.data.map((summary) => summary.id));
  const behind = [...rows.values()].filter(({ summary }) => api.isRunning(summary) && !ids.has(summary.id));
  const caughtUp = await Promise.allSettled(behind.map(({ summary }) => api.inspect(summary.id)));
  if (asked !== epoch) return;
  for (const { value } of caughtUp) if (value) update(value);
  // Older pages stay if this one reaches them. Otherwise there would be a gap.
  const joins = page.next && page.data.some((summary) => rows.has(summary.id));
  for (const [id, { summary, node }] of rows) {
    if (ids.has(id) || (joins && summary.created_at < page.next)) continue;
    node.remove();
    rows.delete(id);
  }
  show(page.data, joins ? (next ?? (rows.size > page.data.length ? null : page.next)) : page.next);
}

async function showOlder() {
  const asked = epoch;
  const page = await api.list(next);
  if (asked === epoch) show(page.data, page.next);
}

function show(summaries, older) {
  summaries.forEach(update);
  const sorted = [...rows.values()].sort((a, b) => b.summary.created_at - a.summary.created_at);
  // Only new rows move, so that the keyboard's focus stays where it is.
  sorted.forEach(({ node }, index) => list.children[index] === node || list.insertBefore(node, list.children[index]));
  next = older;
  byId("older").hidden = !next;
  byId("list-empty").hidden = rows.size > 0;
  select(selected);
}

function update(summary) {
  const row = rows.get(summary.id) ?? { node: el("li", linkTo(summary.id, "a.row")) };
  if (row.summary?.status === summary.status && row.summary.preview === summary.preview) return;
  rows.set(summary.id, { ...row, summary });
  const created = new Date(summary.created_at * 1000);
  const isToday = created.toDateString() === new Date().toDateString();
  row.node.firstChild.replaceChildren(
    el("span.name", summary.model),
    el("time", isToday ? created.toLocaleTimeString() : created.toLocaleDateString()),
    el("span.preview", summary.preview || (api.isRunning(summary) ? "Running…" : "No text")),
    badge(summary.status),
    el("span.took", summary.duration_ms == null ? "" : duration(summary.duration_ms)),
  );
}
