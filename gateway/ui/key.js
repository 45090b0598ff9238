// The API key, and the dialog that asks for it.

import { byId } from "./dom.js";

const NAME = `gateway key for ${location.pathname}`;
const dialog = byId("key-dialog");

export const key = sessionStorage.getItem(NAME) ?? "";
export let isRefused = false;
let wasAccepted = false;

export function start() {
  byId("change-key").onclick = () => ask("Use another key, or leave this empty for none.");
  byId("key-cancel").onclick = () => dialog.close();
  dialog.onclose = () => (byId("key").value = "");
  dialog.onsubmit = () => {
    const given = byId("key").value.trim();
    if (given === key && !isRefused) return;
    sessionStorage.setItem(NAME, given);
    // A new page keeps nothing of the last tenant's. A link that has not been shown yet is kept.
    if (wasAccepted) history.replaceState(null, "", location.pathname);
    location.reload();
  };
}

export function noteAccepted() {
  wasAccepted = true;
}

export function noteRefused(message) {
  if (!isRefused) ask(key ? `That key was refused. ${message}` : "This server needs a key.");
  isRefused = true;
}

function ask(reason) {
  byId("key-reason").textContent = reason;
  if (!dialog.open) dialog.showModal();
}
