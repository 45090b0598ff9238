// Nodes are built here and nowhere else. A string child is always text, never markup.

export const byId = (id) => document.getElementById(id);

/** `spec` is a tag with classes, as in "p.note". Children that are false, null or empty are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

export const withProperties = Object.assign;

export const button = (spec, label, onclick) => withProperties(el(spec, label), { type: "button", onclick });

export function badge(word) {
  const node = el("span.badge", word.replaceAll("_", " "));
  node.dataset.is = word;
  return node;
}

export function table(headings, rows) {
  const head = el("thead", el("tr", ...headings.map((heading) => el("th", heading))));
  return el("div.table", el("table", head, el("tbody", ...rows.map((cells) => el("tr", ...cells.map((cell) => el("td", cell)))))));
}

/** Shows the text in a node that is hidden while it has none. */
export function tell(node, text) {
  if (node.textContent !== (text || "")) node.textContent = text || "";
  node.hidden = !text;
}

/** `options` are pairs of a value and a label. An unchanged menu is left alone, since it may be open. */
export function setOptions(select, options, value) {
  const shown = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(shown) !== JSON.stringify(options)) {
    select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  }
  if (select.value !== value) select.value = value;
}

export const hasLostFocus = () => document.activeElement === document.body || !document.activeElement.checkVisibility();

/** Makes a change. If that removes or hides what had the focus, `fallback()` names what gets it. */
export function keepingFocus(change, fallback) {
  const hadFocus = !hasLostFocus();
  change();
  if (hadFocus && hasLostFocus()) fallback()?.focus({ preventScroll: true });
}
