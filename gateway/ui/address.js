// The URL's fragment says all that is shown, as in #chat=conv_1&response=resp_2&status=failed.

import { el } from "./dom.js";

let onChange = () => {};

export function start(listener) {
  onChange = listener;
  addEventListener("hashchange", listener);
}

export function current() {
  const fragment = location.hash.slice(1);
  // A bare id names a response. Unlike decodeURIComponent, URLSearchParams takes any text.
  return Object.fromEntries(new URLSearchParams(!fragment || fragment.includes("=") ? fragment : `response=${fragment}`));
}

const fragmentOf = (parts) => `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;

/** Changes these parts of the address, and removes those that are null. */
export function go(changes, { replace = false } = {}) {
  const fragment = fragmentOf({ ...current(), ...changes });
  const isNew = fragment !== fragmentOf(current());
  history[isNew && !replace ? "pushState" : "replaceState"](null, "", fragment === "#" ? location.pathname : fragment);
  onChange();
}

/** A click keeps the rest of the address. In a new tab, the link shows only its own parts. */
export function link(changes, spec, ...children) {
  const node = el(spec, ...children);
  node.href = fragmentOf(changes);
  node.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  });
  return node;
}

/** Whether the list, the chat and a response fit side by side. The style sheet has the same width. */
export const isWide = () => matchMedia("(width >= 1100px)").matches;
