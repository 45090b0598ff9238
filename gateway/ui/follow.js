// Shows a running response's output as it grows, through lost connections and restarts of the server.

import * as api from "./api.js";
import { tell } from "./dom.js";
import { itemNode, streamInto } from "./items.js";

const POLL_MS = 1000;

/** Returns once the response has ended. `note` tells of progress, and of a lost connection. */
export async function follow({ id, replayable }, output, note, signal) {
  const show = streamInto(output);
  let [after, progress, shown] = [-1, "", ""];

  async function isRunning() {
    const response = await api.response(id, signal);
    tell(note, progress);
    if (!replayable && shown !== (shown = JSON.stringify(response.output))) {
      output.replaceChildren(...response.output.map(itemNode));
    }
    return api.isRunning(response);
  }

  async function readToEnd() {
    while (await isRunning()) {
      for await (const event of replayable ? api.stream(id, after, signal) : []) {
        after = event.sequence_number ?? after;
        if (event.type === "gateway:progress") tell(note, (progress = event.text));
        show(event);
        if (event.response && !api.isRunning(event.response)) return;
      }
      await api.sleep(POLL_MS, signal);
    }
  }

  await api.patiently(readToEnd, signal, () => tell(note, "The connection was lost. Reconnecting…"));
  tell(note, "");
}
