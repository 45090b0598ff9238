// Joins the three panes. The URL's fragment names the open response.

import * as api from "./api.js";
import * as chat from "./chat.js";
import * as detail from "./detail.js";
import { byId } from "./dom.js";
import * as list from "./list.js";

// Each look is a line in the server's log, so an idle page looks seldom.
const BUSY_MS = 2000;
const IDLE_MS = 10_000;

let isLocked = false; // the key was refused, and asking again would not help
let hasModels = false;
let nextLook;
let home = "chat"; // what a narrow window goes back to

function showTrouble(error) {
  byId("trouble").textContent = error?.message ?? "";
  byId("trouble").hidden = !error;
  if (error?.status !== 401) return;
  isLocked = true;
  byId("trouble").textContent = "This server needs an API key.";
  api.askForKey(error.keyWasSent ? `That key was refused. ${error.message}` : "This server needs a key.");
}

async function refresh() {
  try {
    await Promise.all([list.refresh(), hasModels || chat.loadModels().then(() => (hasModels = true))]);
    showTrouble(null);
  } catch (error) {
    showTrouble(error);
  }
  clearTimeout(nextLook);
  nextLook = setTimeout(look, list.hasRunning() ? BUSY_MS : IDLE_MS);
}

const look = () => document.hidden || isLocked || refresh();

function setView(view) {
  document.body.dataset.view = view;
  if (view !== "detail") home = view;
  for (const name of ["chat", "list"]) byId(`show-${name}`).ariaPressed = String(name === home);
}

function open(id) {
  list.select(id);
  detail.open(id, refresh);
}

function followFragment() {
  const id = decodeURIComponent(location.hash.slice(1));
  open(id);
  setView(id ? "detail" : home);
  const hasLostFocus = !document.activeElement.checkVisibility() || document.activeElement === document.body;
  if (hasLostFocus) (id ? byId("detail-title") : home === "chat" ? byId("message") : byId("show-list")).focus();
}

function goTo(view) {
  history.replaceState(null, "", location.pathname);
  home = view;
  followFragment();
}

chat.start((id) => {
  if (id) {
    history.replaceState(null, "", location.pathname);
    open(id);
    setView("chat");
  }
  refresh();
});
list.start(showTrouble);

byId("show-chat").onclick = () => goTo("chat");
byId("show-list").onclick = () => goTo("list");
byId("close").onclick = () => goTo(home);
byId("change-key").onclick = () => api.askForKey("Use another key, or leave this empty for none.");
byId("key-dialog").onsubmit = () => {
  chat.reset();
  api.setKey(byId("key").value.trim());
  byId("key").value = "";
  isLocked = hasModels = false;
  list.reset();
  followFragment();
  refresh();
};
addEventListener("hashchange", followFragment);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !byId("key-dialog").open && !chat.stop()) goTo(home);
});
addEventListener("focus", look);
document.addEventListener("visibilitychange", look);

refresh();
followFragment();
