// A response's timeline: a row with a bar for each step, model call, tool, wait and resume.

import { link } from "./address.js";
import { el } from "./dom.js";
import { count, duration } from "./format.js";

const QUESTIONS = ["question", "approval"];
const WAITS = ["sleep", "receive"];
const REMARKS = { failed: "failed", interrupted: "stopped", lost: "cut off", asked: "asked", in_progress: "running" };

export function timelineNode(model, timeline) {
  const [start, end] = [timeline.created_at, timeline.ended_at ?? timeline.now];
  const whole = { kind: "response", name: model, started_at: start, ended_at: timeline.ended_at, status: timeline.status };
  const share = (time) => Math.min(Math.max((time - start) / (end - start || 1), 0), 1) * 100;
  return el(
    "ol.timeline",
    ...[whole, ...rowsOf(timeline)].map((row) => {
      const until = row.ended_at ?? (row.status === "lost" ? row.started_at : end);
      const bar = el("span.span");
      bar.style.left = `min(${share(row.started_at)}%, 100% - 3px)`;
      bar.style.width = `${share(until) - share(row.started_at)}%`;
      const hasLength = !["asked", "lost"].includes(row.status) && row.kind !== "omitted" && until !== row.started_at;
      const node = el(
        "li",
        el("span.what", el("span.kind", row.kind), " ", row.name, el("small", remarks(row))),
        el("span.track", bar),
        el("span.took", hasLength && duration((until - row.started_at) * 1000)),
      );
      Object.assign(node.dataset, { kind: row.kind, status: row.status });
      return node;
    }),
  );
}

function remarks({ kind, status, usage, upstream, remark }) {
  const tokens = usage && (usage.input_tokens || usage.output_tokens) && `${count(usage.input_tokens ?? 0)} in, ${count(usage.output_tokens ?? 0)} out`;
  const state = WAITS.includes(kind) ? ({ in_progress: "waiting", failed: "timed out" }[status] ?? REMARKS[status]) : REMARKS[status];
  return [state, tokens, upstream, remark].filter(Boolean).join(" · ");
}

function rowsOf({ attempts, created_at, ended_at }) {
  const rows = [];
  let parked = []; // the waits that the last attempt left open
  attempts.forEach((attempt, index) => {
    const [before, isLast] = [attempts[index - 1], index === attempts.length - 1];
    if (attempt.is_resumed) rows.push(resume(before, attempt, created_at));
    const isLost = !attempt.ending && (!isLast || ended_at);
    const earlier = parked;
    for (const row of earlier) Object.assign(row, { ended_at: attempt.started_at, status: "completed" });
    parked = [];
    (attempt.spans ?? []).forEach((span, position, spans) => {
      if (attempt.omitted_spans && position === spans.length / 2) {
        rows.push({ kind: "omitted", name: `${count(attempt.omitted_spans)} more`, started_at: spans[position - 1].started_at, ended_at: span.started_at });
      }
      // A wait that outlasts its attempt is one row.
      const row = earlier.find(({ kind, name }) => kind === span.kind && name === span.name) ?? rows[rows.push({ ...span }) - 1];
      Object.assign(row, { ended_at: span.ended_at, status: span.status ?? (isLost ? "lost" : "in_progress") });
      if (row.status !== "interrupted") return;
      if (QUESTIONS.includes(row.kind)) row.status = "asked";
      if (WAITS.includes(row.kind) && attempt.ending !== "ended") {
        parked.push(Object.assign(row, { ended_at, status: ended_at ? "interrupted" : "in_progress" }));
      }
    });
  });
  return rows;
}

/** Its bar is the time in which no server had the run. */
function resume(before, attempt, created_at) {
  const times = (before?.spans ?? []).map((span) => span.ended_at ?? span.started_at);
  const lastSeen = before?.ended_at ?? Math.max(before?.started_at ?? created_at, ...times);
  return {
    kind: "resume",
    name: { waiting: "after the wait", handed_over: "after a hand-over" }[before?.ending] ?? "after its server stopped",
    started_at: before?.ending === "waiting" ? attempt.started_at : lastSeen,
    ended_at: attempt.started_at,
    status: "completed",
    remark: attempt.replayed_steps && `${count(attempt.replayed_steps)} replayed`,
  };
}

export function askedNote({ asked, created_at }) {
  if (!asked) return "";
  const waited = ` after ${duration((created_at - asked.at) * 1000)}. Steps that had finished were replayed.`;
  return el("p.note", "It answers ", link({ response: asked.id }, "a.link", "an earlier response's question"), waited);
}

export function exceptionNodes(exceptions) {
  return exceptions.toReversed().map(({ step, summary, traceback }, index) => {
    const node = el("details.exception", el("summary", summary, step && el("small", `in ${step}`)), el("pre", traceback));
    node.open = index === 0;
    return node;
  });
}
