// Markdown as nodes. The library only parses: no HTML is ever made, and HTML in the text stays text.

import { el, withProperties } from "./dom.js";
import markdownIt from "./vendor/markdown-it.js";

const MAX_CHARS = 200_000; // a longer text is shown as it is
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

const parser = markdownIt({ html: false, breaks: true });

export function markdown(text) {
  return text.length > MAX_CHARS ? el("div.text", text) : build(parser.parse(text, {}), el("div.markdown"));
}

function build(tokens, root) {
  const open = [root];
  for (const token of tokens) {
    if (token.hidden) continue; // the paragraphs of a tight list
    if (token.nesting === 1) open.push(open.at(-1).appendChild(container(token)));
    else if (token.nesting === -1) open.pop();
    else if (token.type === "inline") build(token.children, open.at(-1));
    else open.at(-1).append(leaf(token));
  }
  return root;
}

function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const node = el(token.tag);
  if (token.tag === "ol") node.start = token.attrGet("start") ?? 1;
  if (token.attrGet("style")) node.style.textAlign = token.attrGet("style").split(":")[1];
  return node;
}

function leaf(token) {
  switch (token.type) {
    case "fence":
    case "code_block":
      return el("pre", token.content.replace(/\n$/, ""));
    case "code_inline":
      return el("code", token.content);
    case "softbreak":
    case "hardbreak":
      return el("br");
    case "hr":
      return el("hr");
    case "image": // to load it would tell its host who is looking, and whatever its URL holds
      return link(token.attrGet("src"), `Image: ${token.content || token.attrGet("src").slice(0, 100)}`);
    default:
      return token.content;
  }
}

function link(href, label) {
  if (!SAFE_LINK.test(href)) return el("span", label);
  return withProperties(el("a.link", label), { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}
