// Nodes are built here and nowhere else. A string child is always text, never markup.

export const byId = (id) => document.getElementById(id);

export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

export function linkTo(id, spec, ...children) {
  return Object.assign(el(spec, ...children), { href: `#${encodeURIComponent(id)}` });
}

export function badge(word) {
  const node = el("span.badge", word.replaceAll("_", " "));
  node.dataset.is = word;
  return node;
}

export function duration(ms) {
  if (ms == null) return "–";
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(2)} s` : `${(ms / 60_000).toFixed(1)} min`;
}
