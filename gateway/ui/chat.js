// The chat shows one thread: a conversation, or a chain up to some response. Each turn is a stored background
// response, so it goes on whatever the page does, and only Stop cancels it.

import { go, isWide, link } from "./address.js";
import * as api from "./api.js";
import { byId, keepingFocus, tell } from "./dom.js";
import * as fields from "./fields.js";
import { follow } from "./follow.js";
import * as models from "./models.js";
import { following, promptNodes, submitOnEnter } from "./prompts.js";
import * as state from "./state.js";
import * as transcript from "./transcript.js";

const [message, prompts, trouble, earlier] = ["message", "prompts", "chat-trouble", "earlier"].map(byId);

let chat = newChat(null);
let onChange = () => {};

function newChat(id) {
  return {
    id,
    thread: null, // as last read
    isBusy: false, // it is being read, or a turn is being sent or is running
    running: null, // the id of that turn
    controller: new AbortController(),
  };
}

export function start(whenResponsesChange) {
  onChange = whenResponsesChange;
  transcript.start();
  submitOnEnter(message);
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    sendMessage();
  };
  byId("stop").onclick = () => {
    tell(trouble, "");
    api.cancel(chat.running).catch((error) => tell(trouble, error.message));
  };
  byId("new-chat").onclick = () => {
    leave(null);
    go({ chat: null, response: null });
    message.focus();
  };
  earlier.onclick = () => showEarlier().catch((error) => tell(trouble, error.message));
}

export function show(id = null) {
  if (id === chat.id) return;
  leave(id);
  if (id) keepUp(chat);
}

/** Another client may have added a turn, or answered a question. */
export async function refresh() {
  const [own, known] = [chat, chat.thread];
  if (!known || own.isBusy) return;
  const thread = await api.thread(own.id).catch(() => known); // the regular refresh reports a failure
  if (own === chat && !own.isBusy && JSON.stringify(thread) !== JSON.stringify(own.thread)) keepUp(own);
}

export const isShowing = (id) => chat.id === id && Boolean(chat.thread);

function leave(id) {
  chat.controller.abort();
  chat = newChat(id);
  keepingFocus(clear, () => message);
}

function clear() {
  transcript.clear();
  fields.dropInherited();
  state.show(null);
  tell(trouble, "");
  earlier.hidden = true;
  showControls();
}

/** Reads the thread, and follows it for as long as a turn is running. */
async function keepUp(own, { isSent = false } = {}) {
  const { signal } = own.controller;
  own.isBusy = true;
  try {
    do {
      const read = () => api.thread(own.id, signal);
      const thread = await api.patiently(read, signal, (error) => tell(trouble, `${error.message} Trying again…`));
      const last = thread.turns.at(-1);
      if (!own.thread) earlier.hidden = !thread.has_earlier;
      if (!own.thread && !isSent && last) {
        models.choose(last.model);
        fields.inherit(thread.settings);
      }
      Object.assign(own, { thread, running: last && api.isRunning(last) ? last.id : null });
      tell(trouble, "");
      transcript.putPage(thread);
      state.show(own.id);
      if (own.running) {
        showControls();
        const { output, note } = transcript.put(last);
        await follow(last, output, note, signal);
        onChange();
      }
    } while (own.running);
  } catch (error) {
    if (signal.aborted) return;
    tell(trouble, error.message);
  }
  Object.assign(own, { isBusy: false, running: null });
  showControls();
  if (isSent) onChange();
}

function showControls() {
  const { id, thread, running } = chat;
  const open = running ? [] : (thread?.open ?? []);
  const hasLater = thread?.latest && thread.latest !== id && !running;
  byId("welcome").hidden = Boolean(id);
  byId("turns").ariaBusy = String(Boolean(running));
  byId("thread").classList.toggle("chain", !thread?.is_conversation);
  byId("fork-note").hidden = !hasLater;
  if (hasLater) byId("fork-note").lastElementChild.replaceChildren(link({ chat: thread.latest }, "a.link", "Go to the whole conversation"));
  message.placeholder = open.length ? "Or send a new message" : "Send a message";
  transcript.hideItems(open.map(({ item }) => item.id));
  keepingFocus(
    () => {
      byId("send").hidden = Boolean(running);
      byId("stop").hidden = !running;
      if (prompts.dataset.open !== (prompts.dataset.open = JSON.stringify(open))) {
        prompts.replaceChildren(...promptNodes(open, answer));
      }
    },
    () => message,
  );
}

async function showEarlier() {
  const [own, before] = [chat, transcript.firstId()];
  const page = await api.thread(own.id, null, before);
  if (own !== chat || before !== transcript.firstId()) return;
  transcript.putEarlier(page);
  keepingFocus(() => (earlier.hidden = !page.has_earlier), () => byId("transcript"));
}

async function sendMessage() {
  const [own, text] = [chat, message.value];
  if (!text.trim()) return;
  message.focus();
  try {
    await send([{ type: "message", role: "user", content: [{ type: "input_text", text }] }], models.chosen());
    if (own === chat || message.value === text) message.value = message.value.replace(text, "");
  } catch (error) {
    if (own === chat) tell(trouble, error.message);
  }
}

/** An answer goes to the model that asked. */
export const answer = (input) => send(input, chat.thread.turns.at(-1).model);

/** Returns the new response's id once it is stored. If this raises, nothing on the screen has changed. */
async function send(input, model) {
  const own = chat;
  if (own.isBusy) throw new Error(own.running ? "A turn is running. Wait for it to end, or press Stop." : "Wait a moment, and send it again.");
  const given = fields.read();
  const namesThread = given.conversation != null || given.previous_response_id != null;
  if (own.id && !own.thread && !namesThread) throw new Error("This conversation could not be read. Start a new chat.");
  const place = own.thread && !namesThread ? following(own.id, own.thread) : {};
  own.isBusy = true;
  let response;
  try {
    response = await api.create({ model, ...given, ...place, input });
  } finally {
    own.isBusy = false;
  }
  if (own === chat) begin(response, input, namesThread);
  onChange();
  return response.id;
}

function begin(response, input, isOtherThread) {
  const id = response.conversation?.id ?? response.id;
  if (isOtherThread) leave(id);
  fields.dropThread();
  Object.assign(chat, { id, running: response.id });
  tell(trouble, "");
  transcript.put({ id: response.id, model: response.model, status: response.status, input, response });
  transcript.scrollToEnd();
  showControls();
  keepUp(chat, { isSent: true });
  go({ chat: id, ...(isWide() && { response: response.id }) }, { replace: true });
}
