// Joins the panes. Each shows its part of the address, and all are refreshed together.

import * as address from "./address.js";
import * as chat from "./chat.js";
import * as detail from "./detail.js";
import { byId, hasLostFocus, tell } from "./dom.js";
import * as filters from "./filters.js";
import * as key from "./key.js";
import * as list from "./list.js";
import * as models from "./models.js";
import * as usage from "./usage.js";

// Each look is a line in the server's log, so an idle page looks seldom.
const BUSY_MS = 2000;
const IDLE_MS = 10_000;
const VIEWS = ["chat", "list", "usage"];

let nextLook;
let lastResponse;

async function refresh() {
  let trouble = null;
  try {
    await Promise.all([list.refresh(), models.refresh(), usage.refresh()]);
    filters.offerModels(models.names);
  } catch (error) {
    trouble = error.status === 401 ? "This server needs an API key." : error.message;
  }
  tell(byId("trouble"), trouble);
  clearTimeout(nextLook);
  nextLook = setTimeout(look, trouble || list.isChanging() ? BUSY_MS : IDLE_MS);
}

const isLooking = () => !document.hidden && !key.isRefused;
const look = () => isLooking() && refresh();

function show() {
  const now = address.current();
  const view = VIEWS.includes(now.view) ? now.view : "chat";
  const hadFocus = !hasLostFocus();
  // In a narrow window, an open response covers the view.
  document.body.dataset.view = now.response && view !== "usage" ? "detail" : view;
  for (const name of VIEWS) byId(`show-${name}`).ariaPressed = String(name === view);
  filters.show(now);
  if (list.show(now)) refresh();
  chat.show(now.chat);
  detail.show(now.response);
  usage.show(now);
  if (hadFocus && (hasLostFocus() || (!now.response && byId("detail").contains(document.activeElement)))) {
    const choices = [now.response && byId("detail-title"), view === "list" || !now.chat ? list.controlOf(lastResponse) : null, byId("message"), byId(`show-${view}`)];
    choices.find((node) => node?.checkVisibility())?.focus();
  }
  lastResponse = now.response;
}

function onEscape(event) {
  const isClearingSearch = event.target === byId("search") && event.target.value;
  if (event.key !== "Escape" || event.isComposing || byId("key-dialog").open || isClearingSearch) return;
  address.go({ response: null });
}

function onResponsesChange() {
  refresh();
  detail.refresh();
}

function onReturn() {
  if (!isLooking()) return;
  onResponsesChange();
  chat.refresh();
}

for (const part of [key, filters, list, models, usage]) part.start();
chat.start(onResponsesChange);
detail.start(onResponsesChange);
address.start(show);

for (const name of VIEWS) {
  byId(`show-${name}`).onclick = () => address.go({ view: name === "chat" ? null : name, ...(!address.isWide() && { response: null }) });
}
byId("close").onclick = () => address.go({ response: null });
addEventListener("keydown", onEscape);
addEventListener("focus", onReturn);
addEventListener("online", onReturn);
document.addEventListener("visibilitychange", onReturn);

show();
