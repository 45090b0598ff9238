// Responses items as nodes, whole or as they stream.

import { el, withProperties } from "./dom.js";
import { count } from "./format.js";
import { markdown } from "./markdown.js";

const MAX_CHARS = 200_000; // of one text, since the browser stalls on laying out megabytes

function cut(text) {
  return text.length > MAX_CHARS ? `${text.slice(0, MAX_CHARS)}\n… and ${count(text.length - MAX_CHARS)} more characters` : text;
}

export const code = (content) => content && el("pre", cut(typeof content === "string" ? content : JSON.stringify(content, null, 2)));
export const card = (kind, label, ...body) => el(`div.item.${kind}`, el("div.label", ...[label].flat()), ...body);

/** The name, the text and the schema of an agent's question. Null for any other item. */
export function questionIn(item) {
  if (item.name !== "request_input" || !item.call_id?.startsWith("ask_")) return null;
  try {
    const { name, question, schema } = JSON.parse(item.arguments);
    return { name: String(name), question: String(question), schema };
  } catch {
    return null; // its arguments are still to come
  }
}

function picture(url) {
  // Only inline images are shown: to load another would tell its host who is looking.
  if (!url?.startsWith("data:image/")) return el("div.note", `Image: ${url ?? "by file id"}`);
  return withProperties(el("img"), { src: url, alt: "An image in this item" });
}

function part(content) {
  if (content.type === "input_image") return picture(content.image_url);
  if (content.type === "input_file") return el("div.note", `File: ${content.filename ?? content.file_url ?? content.file_id ?? ""}`);
  if (content.type === "refusal") return el("div.text.refusal", content.refusal);
  if (content.text == null) return code(content);
  const sources = (content.annotations ?? []).map((a) => el("div.note", `Source: ${a.title ?? a.filename ?? ""} ${a.url ?? ""}`));
  const text = cut(content.text);
  return el("div", content.type === "output_text" ? markdown(text) : el("div.text", text), ...sources);
}

const parts = (content) => (Array.isArray(content) ? content.map(part) : [code(content)]);

export function itemNode(item) {
  const name = item.name && el("code", item.name);
  const asked = questionIn(item);
  if (asked) return card("tool", ["question", el("code", asked.name)], el("div.text", asked.question));
  switch (item.type) {
    case "message":
      return card(item.role === "assistant" ? "said" : item.role === "user" ? "asked" : "told", item.role, ...parts(item.content));
    case "reasoning":
      return card("reasoning", "reasoning", ...parts(item.content?.length ? item.content : item.summary));
    case "function_call":
    case "custom_tool_call":
      return card("tool", ["tool call", name], code(item.arguments ?? item.input));
    case "mcp_call":
      return card("tool", ["tool run", name], code(item.arguments), code(item.error?.content ?? item.error ?? item.output));
    case "mcp_list_tools":
      return el("div.note", `Tools of ${item.server_label}: ${item.tools.map((tool) => tool.name).join(", ")}`);
    case "mcp_approval_request":
      return card("tool", [`${item.server_label} needs approval`, name], code(item.arguments));
    case "mcp_approval_response":
      return card("asked", "user", el("div.text", item.approve ? "Approved" : `Declined. ${item.reason ?? ""}`));
    case "function_call_output":
    case "custom_tool_call_output":
      return card("tool", item.call_id?.startsWith("ask_") ? "answer" : "tool result", ...parts(item.output));
    case "image_generation_call":
      return card("said", "image", item.result && picture(`data:image/${item.output_format};base64,${item.result}`));
    default:
      return card("tool", item.type.replaceAll("_", " "), code(item));
  }
}

export const omittedNote = (number) => number > 0 && el("p.note", `${count(number)} earlier items of this input are not shown.`);

/** A function that shows each event of one response's stream inside `container`. */
export function streamInto(container) {
  let node = null;
  let grow = null;
  return (event) => {
    if (event.type === "response.output_item.added") {
      node = container.appendChild(itemNode(event.item));
      grow = growingText(node);
    } else if (event.type.endsWith(".delta") && node) {
      grow(event.delta);
    } else if (event.type === "response.output_item.done") {
      node?.replaceWith(itemNode(event.item));
      node = null;
    } else if (event.response?.output) {
      container.replaceChildren(...event.response.output.map(itemNode));
      node = null;
    }
  };
}

/** A function that adds text to an item. The longer the text, the less often it is drawn anew. */
function growingText(node) {
  const draw = node.matches(".said") ? (text) => markdown(cut(text)) : node.matches(".tool") ? code : (text) => el("div.text", cut(text));
  let [text, shown, timer] = ["", null, null];
  return (delta) => {
    text += delta;
    timer ??= setTimeout(() => {
      timer = null;
      if (!node.isConnected || !text) return;
      shown?.remove();
      shown = node.appendChild(draw(text));
    }, Math.min(30 + text.length / 100, 2000));
  };
}

export function whyItEnded(response) {
  const reason = response.incomplete_details?.reason;
  return response.error ? el("p.error", response.error.message) : reason && el("p.note", `Cut short: ${reason}`);
}
