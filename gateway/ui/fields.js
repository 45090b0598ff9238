// The request fields that the chat adds to each turn.

import { byId } from "./dom.js";

const box = byId("fields");

let inherited = ""; // as they were taken from an opened thread

const write = (fields) => (box.value = Object.keys(fields).length ? JSON.stringify(fields, null, 2) : "");

export function read() {
  let fields;
  try {
    fields = JSON.parse(box.value.trim() || "{}");
  } catch (error) {
    throw new Error(`The request fields are not JSON. ${error.message}`);
  }
  if (fields?.constructor !== Object) throw new Error("The request fields must be a JSON object.");
  return fields;
}

/** A thread's next turn needs its instructions and tools again. */
export function inherit(settings) {
  inherited = write(settings);
}

/** What the user typed stays. */
export function dropInherited() {
  if (box.value === inherited) box.value = "";
}

/** These two say where the chat goes on from. After that turn, the chat follows on by itself. */
export function dropThread() {
  try {
    const { conversation, previous_response_id, ...rest } = read();
    if (conversation !== undefined || previous_response_id !== undefined) write(rest);
  } catch {
    // They are being edited.
  }
}
