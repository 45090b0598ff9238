// The chat's menu of models.

import * as api from "./api.js";
import { byId, setOptions } from "./dom.js";

const [menu, other] = ["model", "other-model"].map(byId);

export let names = [];
let isOther = false; // the user asked to type a name, so a new list must not choose for them

export function start() {
  menu.onchange = () => {
    isOther = menu.value === "";
    other.hidden = !isOther;
    if (isOther) other.focus();
  };
  menu.onfocus = () => refresh().catch(() => {}); // the regular refresh reports a failure
}

export const chosen = () => menu.value || other.value.trim();

export function choose(name) {
  const isListed = names.includes(name);
  setOptions(menu, [...names.map((each) => [each, each]), ["", "Another name…"]], isListed ? name : "");
  other.hidden = isListed;
  if (!isListed && other.value.trim() !== name) other.value = name;
}

export async function refresh() {
  names = await api.models();
  const name = chosen() || (isOther ? "" : (names[0] ?? ""));
  if (document.activeElement !== other) choose(name);
}
