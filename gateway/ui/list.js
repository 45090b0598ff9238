// The stored responses that match the filters, newest first.
//
// The list holds rows, and gaps: places below which nothing has been read yet. The newest page and each older
// one are merged in the same way, so rows that were read stay, however many new ones arrive above them.

import { link } from "./address.js";
import * as api from "./api.js";
import { badge, button, byId, el, keepingFocus, tell } from "./dom.js";
import * as filters from "./filters.js";
import { duration, moment } from "./format.js";

const PAGE_SIZE = 30;
const [TOP, BOTTOM] = [{ created_at: Infinity, id: "" }, { created_at: -Infinity, id: "" }];

const [list, scroller, note] = ["list", "list-scroll", "list-note"].map(byId);

let entries = []; // in order: {created_at, id, node}, and `summary` unless it is a gap
let address = null;
let reading = new AbortController();
let readingTop = new AbortController(); // an older answer must not undo a newer one
let isIndexed = true;

const compare = (a, b) => b.created_at - a.created_at || (a.id < b.id) - (a.id > b.id) || !a.summary - !b.summary || 0;
const isAbove = (a, b) => a.created_at > b.created_at || (a.created_at === b.created_at && a.id > b.id);
const rows = () => entries.filter((entry) => entry.summary);

export function start() {
  list.onkeydown = (event) => {
    const row = event.target.closest("li");
    const neighbour = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    if (!neighbour) return;
    event.preventDefault();
    neighbour.firstChild.focus();
  };
}

/** Returns whether the filters have changed, so that the list must be read. */
export function show(next) {
  const isChanged = !address || filters.NAMES.some((name) => address[name] !== next[name]);
  address = next;
  if (isChanged) {
    reading.abort();
    reading = new AbortController();
    entries = [];
    list.replaceChildren();
    tell(note, "Searching…");
  }
  markSelected();
  return isChanged;
}

export const isChanging = () => !isIndexed || rows().some((row) => api.isRunning(row.summary));

export const controlOf = (id) => rows().find((row) => row.id === id)?.node.firstChild;

export async function refresh() {
  readingTop.abort();
  const { signal } = (readingTop = new AbortController());
  try {
    const end = await readBelow(TOP, signal);
    const behind = rows().filter((row) => api.isRunning(row.summary) && isAbove(end, row));
    for (const row of behind.slice(0, PAGE_SIZE)) {
      const [summary] = (await api.search({ q: row.id }, signal)).data;
      if (summary?.id === row.id) fill(row, summary);
    }
  } catch (error) {
    if (signal.aborted) return;
    tell(note, error.status === 400 && error.message);
    if (error.status !== 400) throw error;
  }
}

/** Reads a page's worth, which can take a search several requests. Returns the place where it stopped. */
async function readBelow(from, signal) {
  const query = filters.toQuery(address);
  for (let found = 0; found < PAGE_SIZE && from !== BOTTOM; ) {
    const page = await api.search({ ...query, ...(from !== TOP && { before: `${from.created_at}/${from.id}` }) }, signal);
    const [time, ...id] = page.next?.split("/") ?? [];
    const to = page.next ? { created_at: Number(time), id: id.join("/") } : BOTTOM;
    isIndexed = page.is_indexed;
    merge(from, to, page.data);
    [from, found] = [to, found + page.data.length];
  }
  const isFiltered = Object.values(query).some(Boolean);
  const empty = isFiltered ? "No stored response matches. A search looks for whole words, or for an id. Chat and Messages calls are not stored." : "Nothing is stored yet. Each call to the Responses API shows up here.";
  tell(note, isIndexed ? !rows().length && empty : "The search index is still being made, so some responses may be missing.");
  return from;
}

/** The page holds all that is below `from`, down to and with `to`. */
function merge(from, to, summaries) {
  const known = new Map(rows().map((row) => [row.id, row]));
  const isInPage = (entry) => (entry.summary ? isAbove(from, entry) : !isAbove(entry, from)) && !isAbove(to, entry);
  // What follows the page has been read before, if the last entry down to its end is a row and not a gap.
  const needsGap = to !== BOTTOM && !entries.findLast((entry) => !isAbove(to, entry))?.summary;
  const gap = needsGap && (entries.find((entry) => !entry.summary && !compare(entry, to)) ?? newGap(to));
  const added = summaries.map((summary) => fill(known.get(summary.id) ?? newRow(summary), summary));
  arrange([...new Set([...entries.filter((entry) => !isInPage(entry)), ...added, ...(gap ? [gap] : [])])].sort(compare));
  filters.offerModels(summaries.map((summary) => summary.model));
}

/** Only new nodes move, and the first row in view stays where it is. */
function arrange(next) {
  const kept = new Set(next);
  const top = (entry) => entry.node.getBoundingClientRect().top;
  const anchor = scroller.scrollTop > 0 && entries.find((entry) => kept.has(entry) && top(entry) >= scroller.getBoundingClientRect().top);
  const anchorTop = anchor && top(anchor);
  const focused = entries.find((entry) => entry.node.contains(document.activeElement));
  keepingFocus(
    () => {
      for (const entry of entries) if (!kept.has(entry)) entry.node.remove();
      let following = list.firstChild;
      for (const { node } of next) {
        if (node === following) following = node.nextSibling;
        else list.insertBefore(node, following);
      }
    },
    () => (next.find((entry) => isAbove(focused, entry)) ?? next.at(-1))?.node.firstChild ?? byId("search"),
  );
  entries = next;
  if (anchor) scroller.scrollTop += top(anchor) - anchorTop;
  markSelected();
}

function markSelected() {
  for (const row of rows()) row.node.firstChild.ariaCurrent = row.id === address.response ? "true" : null;
}

function newGap(place) {
  const { signal } = reading;
  const read = () => readBelow(place, signal).catch((error) => signal.aborted || tell(note, error.message));
  return { ...place, node: el("li.gap", button("button", "Show older", read)) };
}

const newRow = ({ id, created_at }) => ({ id, created_at, node: el("li", link({ response: id }, "a.row")) });

function fill(row, summary) {
  if (JSON.stringify(row.summary) === JSON.stringify(summary)) return row;
  row.summary = summary;
  const parts = [
    el("span.name", summary.model),
    el("time", moment(summary.created_at)),
    el("span.preview.input", summary.tenant ? `Of the tenant ${summary.tenant}` : summary.input || "No text"),
    !summary.tenant && el("span.preview", summary.output || (api.isRunning(summary) ? "Running…" : "No text")),
    badge(summary.status),
    el("span.took", summary.duration_ms != null && duration(summary.duration_ms)),
    el("code.id", summary.id),
  ];
  row.node.firstChild.replaceChildren(...parts.filter(Boolean));
  return row;
}
