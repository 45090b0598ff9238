// The turns of the chat's thread, as nodes.

import { link } from "./address.js";
import { isRunning } from "./api.js";
import { badge, byId, el, keepingFocus, withProperties } from "./dom.js";
import { count } from "./format.js";
import { itemNode, omittedNote, whyItEnded } from "./items.js";

const NEAR_END_PIXELS = 40;

const [turns, scroller, addedAfter] = ["turns", "transcript", "added-after"].map(byId);
const shown = new Map(); // by id: {status, node, output, note}

let isAtEnd = true;

/** Keeps the newest text in view, unless the reader has scrolled up. */
export function start() {
  let top = 0;
  scroller.onscroll = () => {
    const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    isAtEnd = isNearEnd || (isAtEnd && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  };
  const observer = new ResizeObserver(() => isAtEnd && scrollToEnd());
  for (const node of [scroller, byId("thread")]) observer.observe(node);
}

export function scrollToEnd() {
  isAtEnd = true;
  scroller.scrollTop = scroller.scrollHeight;
}

export function clear() {
  shown.clear();
  turns.replaceChildren();
  addedAfter.replaceChildren();
  isAtEnd = true;
}

/** The thread's open questions and calls are shown as forms, in place of these items. */
export function hideItems(ids) {
  for (const node of turns.querySelectorAll(".output > .tool")) node.hidden = ids.includes(node.dataset.id);
}

export const firstId = () => turns.firstChild?.dataset.id;

/** Adds the turn, or renews it if its status has changed. Returns its parts. */
export function put(turn) {
  const old = shown.get(turn.id);
  if (old?.status === turn.status) return old;
  const parts = build(turn);
  keepingFocus(
    () => (old ? old.node.replaceWith(parts.node) : turns.append(parts.node)),
    () => parts.node.querySelector(".foot a"),
  );
  return parts;
}

export function putPage(page) {
  // From the newest, so that a turn which another client added goes before the one that follows it.
  let next = null;
  for (const turn of page.turns.toReversed()) {
    const isNew = !shown.has(turn.id);
    const { node } = put(turn);
    if (isNew && next) next.before(node);
    next = node;
  }
  addedAfter.replaceChildren(...page.added_after.map(itemNode));
}

export function putEarlier(page) {
  const [first, fromEnd] = [turns.firstChild, scroller.scrollHeight - scroller.scrollTop];
  isAtEnd = false;
  first.before(...page.turns.map((turn) => build(turn).node));
  scroller.scrollTop = scroller.scrollHeight - fromEnd;
}

function outputNode(item) {
  const node = itemNode(item);
  node.dataset.id = item.id;
  return node;
}

function build(turn) {
  const { id, status, response } = turn;
  const output = el("div.output", ...response.output.map(outputNode));
  const note = withProperties(el("span"), { hidden: true });
  const foot = el(
    "div.foot",
    badge(status),
    el("span", turn.model),
    response.usage && el("span", `${count(response.usage.output_tokens)} tokens`),
    link({ response: id }, "a.link", "Inspect"),
    !isRunning(turn) && response.store !== false && link({ chat: id }, "a.link.fork", "Fork"),
    note,
  );
  const input = [...(turn.added_before ?? []).map(itemNode), omittedNote(turn.omitted_input), ...turn.input.map(itemNode)];
  const node = el("div.turn", ...input, output, whyItEnded(response), foot);
  node.dataset.id = id;
  return shown.set(id, { status, node, output, note }).get(id);
}
