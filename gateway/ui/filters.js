// The search box and the filters above the list. Their values live in the address.

import { go } from "./address.js";
import { byId, setOptions } from "./dom.js";

const TYPING_MS = 300;
const SPANS = { hour: 3600, day: 86400, week: 7 * 86400, month: 30 * 86400 };

export const NAMES = ["q", "model", "status", "time", "from", "to"];

const form = byId("filters");
const controls = form.elements;

let typing = null;

export function start() {
  const apply = () => {
    clearTimeout(typing);
    typing = null;
    const values = Object.fromEntries(NAMES.map((name) => [name, controls[name].value]));
    go({ ...values, ...(values.time !== "between" && { from: null, to: null }) }, { replace: true });
  };
  form.onchange = apply;
  form.onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  controls.q.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_MS);
  };
}

export function show(address) {
  offerModels([], address.model ?? "");
  for (const name of NAMES) {
    const value = address[name] ?? "";
    if (controls[name].value !== value && !(name === "q" && typing)) controls[name].value = value;
  }
  byId("between").hidden = address.time !== "between";
}

/** Adds to the menu: stored responses can be of models that the server no longer lists. */
export function offerModels(names, value = controls.model.value) {
  const known = [...controls.model.options].map((option) => option.value);
  const all = [...new Set([...known, ...names, value])].filter(Boolean).sort();
  setOptions(controls.model, [["", "Model"], ...all.map((name) => [name, name])], value);
}

/** The parameters of a search. */
export function toQuery({ q, model, status, time, from, to }) {
  const seconds = (text) => new Date(text).getTime() / 1000;
  // The last minute of a range is part of it.
  const range = time === "between" ? { since: seconds(from), before: seconds(to) + 60 } : { since: Date.now() / 1000 - SPANS[time] };
  return { q: q?.trim(), model, status, ...range };
}
