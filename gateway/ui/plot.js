// A plot of stacked bars over time.

import { el, withProperties } from "./dom.js";

const TIME_LABELS = 4;

/** An even multiple of a power of ten, so that its half is a round number too. */
function roundedUp(most) {
  const power = 10 ** Math.floor(Math.log10(most || 1));
  return [2, 4, 6, 8, 10].map((factor) => factor * power).find((top) => top >= most);
}

/** `series` are `{name, values}`, with a value for each of `times`, which are labels. */
export function plot(title, series, times, format) {
  const totals = times.map((_, index) => series.reduce((sum, { values }) => sum + values[index], 0));
  const top = roundedUp(Math.max(...totals));
  const total = format(totals.reduce((sum, value) => sum + value));
  const columns = times.map((time, index) => {
    const parts = series.map(({ values }, number) => {
      const part = values[index] > 0 && el(`span.series-${number}`);
      if (part) part.style.height = `${(100 * values[index]) / top}%`;
      return part;
    });
    const lines = series.filter(({ values }) => values[index]).map(({ name, values }) => `${name}: ${format(values[index])}`);
    return withProperties(el("div.column", ...parts), { title: [time, ...lines].join("\n") });
  });
  const labels = Array.from({ length: TIME_LABELS }, (_, step) => times[Math.round((step * (times.length - 1)) / (TIME_LABELS - 1))]);
  return el(
    "figure.plot",
    el("figcaption", title, el("strong", total)),
    el("div.values", ...[top, top / 2, 0].map((value) => el("span", format(value)))),
    withProperties(el("div.columns", ...columns), { role: "img", ariaLabel: `${title} over time, ${total} in all` }),
    el("div.times", ...labels.map((label) => el("span", label))),
  );
}
