// Responses items as nodes, whole or as they stream.

import { el } from "./dom.js";

const text = (content) => (typeof content === "string" ? content : JSON.stringify(content, null, 2));
const code = (content) => content && el("pre", text(content));
const card = (kind, label, ...body) => el(`div.item.${kind}`, el("div.label", ...[label].flat()), ...body);

function picture(url) {
  // Only inline images are shown: to load another would tell its host who is looking.
  if (!url?.startsWith("data:image/")) return el("div.note", `Image: ${url ?? "by file id"}`);
  return Object.assign(el("img"), { src: url, alt: "An image in this item" });
}

function part(content) {
  if (content.type === "input_image") return picture(content.image_url);
  if (content.type === "input_file") return el("div.note", `File: ${content.filename ?? content.file_url ?? ""}`);
  if (content.type === "refusal") return el("div.text.refusal", content.refusal);
  if (content.text == null) return code(content);
  const sources = (content.annotations ?? []).map((a) => el("div.note", `Source: ${a.title ?? ""} ${a.url ?? ""}`));
  return el("div", el("div.text", content.text), ...sources);
}

const parts = (content) => (Array.isArray(content) ? content.map(part) : [code(content)]);

export function itemNode(item) {
  const name = item.name && el("code", item.name);
  switch (item.type) {
    case "message":
      return card(item.role === "assistant" ? "said" : "asked", item.role, ...parts(item.content));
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
      return card("tool", "tool result", ...parts(item.output));
    case "image_generation_call":
      return card("said", "image", item.result && picture(`data:image/${item.output_format};base64,${item.result}`));
    default:
      return card("tool", item.type.replaceAll("_", " "), code(item));
  }
}

/** A function that shows each event of one response's stream inside `container`. */
export function streamInto(container) {
  let node = null;
  let growing = null;
  return (event) => {
    if (event.type === "response.output_item.added") {
      node = container.appendChild(itemNode(event.item));
      growing = null;
    } else if (event.type.endsWith(".delta") && node) {
      growing ??= node.appendChild(el(node.matches(".tool") ? "pre" : "div.text"));
      growing.append(event.delta);
    } else if (event.type === "response.output_item.done") {
      node?.replaceWith(itemNode(event.item));
      node = null;
    } else if (event.response?.output && event.type !== "response.created") {
      // The whole output so far: at the end, and when another replica resumes the run.
      container.replaceChildren(...event.response.output.map(itemNode));
      node = null;
    }
  };
}

export function whyItEnded(response) {
  const reason = response.incomplete_details?.reason;
  return response.error ? el("p.error", response.error.message) : reason && el("p.note", `Cut short: ${reason}`);
}
