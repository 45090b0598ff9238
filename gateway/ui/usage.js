// Usage and cost over time, and the upstreams' health.

import { go } from "./address.js";
import * as api from "./api.js";
import { badge, byId, el, setOptions, table } from "./dom.js";
import { compact, count, dollars } from "./format.js";
import { plot } from "./plot.js";

const DAY = 86400;

const [days, by, content] = ["usage-days", "usage-by", "usage-content"].map(byId);

let shown = null; // the address, while this view is open
let reading = new AbortController();

const sum = (values) => values.reduce((total, value) => total + value, 0);

export function start() {
  days.onchange = by.onchange = () => go({ days: days.value, by: by.value }, { replace: true });
}

export function show(address) {
  shown = address.view === "usage" ? address : null;
  refresh();
}

export async function refresh() {
  reading.abort();
  const { signal } = (reading = new AbortController());
  if (!shown) return;
  days.value = shown.days ?? "1";
  try {
    const report = await api.usage(shown.days, shown.by, signal);
    const servers = report.is_operator && (await api.upstreams(signal)).data;
    setOptions(by, report.groups.map((group) => [group, `By ${group}`]), shown.by ?? "model");
    by.hidden = report.groups.length === 1;
    content.replaceChildren(...usageNodes(report), ...(servers ? healthNodes(servers) : []));
  } catch (error) {
    if (!signal.aborted) content.replaceChildren(el("p.error", error.message));
  }
}

function usageNodes({ start, step, series, is_operator }) {
  if (!series.length) return [el("p.empty", "No request was made in this time.")];
  const style = step === DAY ? { month: "short", day: "numeric", timeZone: "UTC" } : { hour: "numeric", minute: "2-digit" };
  const times = series[0].requests.map((_, index) => new Date((start + index * step) * 1000).toLocaleString(undefined, style));
  const plotOf = (title, values, format) => plot(title, series.map((each) => ({ name: each.name, values: values(each) })), times, format);
  const hasCost = Boolean(series[0].cost); // an app's end users get none
  const rows = series.map((each, number) => [
    el("span.legend", el(`span.series-${number}`), each.name),
    ...["requests", "input_tokens", "cached_tokens", "output_tokens"].map((name) => count(sum(each[name]))),
    hasCost && dollars(sum(each.cost)),
  ]);
  const unpriced = hasCost && sum(series.map((each) => sum(each.unpriced_requests)));
  const notes = [
    is_operator ? "This covers all tenants and all protocols." : "This covers your own requests, in all protocols.",
    step === DAY && "Days are those of UTC.",
    unpriced && `The cost leaves out ${count(unpriced)} of the requests, whose models have no price.`,
  ];
  return [
    el(
      "div.plots",
      plotOf("Requests", (each) => each.requests, compact),
      plotOf("Tokens", (each) => each.input_tokens.map((tokens, index) => tokens + each.output_tokens[index]), compact),
      hasCost && plotOf("Cost", (each) => each.cost, dollars),
    ),
    el("div.numbers", table([by.value, "Requests", "Tokens in", "Cached", "Tokens out", hasCost && "Cost"], rows)),
    el("p.note", notes.filter(Boolean).join(" ")),
  ];
}

function healthNodes(servers) {
  if (!servers.length) return [el("h3", "Upstreams"), el("p.note", "This server has none.")];
  const rows = servers.map((each) => [each.model, each.upstream, badge(each.is_healthy ? "healthy" : "down"), count(each.in_flight)]);
  return [
    el("h3", "Upstreams"),
    table(["Model", "Server", "Health", "In flight"], rows),
    el("p.note", "This is what the process that answered has seen. A server counts as healthy until requests to it fail."),
  ];
}
