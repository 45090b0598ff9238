// Numbers and times as text.

export const count = (number) => number?.toLocaleString() ?? "–";

export const compact = (number) => number.toLocaleString(undefined, { notation: "compact", maximumSignificantDigits: 3 });

export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

export function duration(ms) {
  if (ms == null) return "–";
  if (ms < 1000) return `${Math.max(ms, 0).toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(2)} s`;
  return ms < 7_200_000 ? `${(ms / 60_000).toFixed(1)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString();
  return date.toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
}
