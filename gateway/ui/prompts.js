// Forms for what a thread waits for: each question, each approval request, and the function calls.

import { button, el, tell, withProperties } from "./dom.js";
import { card, code, questionIn } from "./items.js";

const drafts = new Map(); // what has been typed. A question that stays open is asked again, under a new id

/** `send(input)` starts the next turn, and raises if it could not. Until then the forms stay. */
export function promptNodes(open, send) {
  const calls = open.filter(({ item, is_question }) => item.call_id && !is_question).map(({ item }) => item);
  const others = open.map(({ item }) => item).filter((item) => !calls.includes(item));
  return [
    ...others.map((item) => (item.call_id ? questionForm(item, send) : approvalForm(item, send))),
    ...(calls.length ? [resultsForm(calls, send)] : []),
  ];
}

/** `fill` is given the function that submits, and returns the form's content. */
function form(name, send, fill) {
  const error = withProperties(el("p.error"), { role: "alert", hidden: true });
  const node = withProperties(el("form.prompt"), { ariaLabel: name });
  async function submit(input) {
    if (node.ariaBusy === "true") return;
    node.ariaBusy = "true"; // a disabled button would lose the focus
    tell(error, "");
    try {
      await send(input);
      for (const box of node.querySelectorAll("textarea")) drafts.delete(box.dataset.draft);
    } catch (failure) {
      tell(error, failure.message);
    }
    node.ariaBusy = "false";
  }
  node.onsubmit = (event) => event.preventDefault();
  node.append(...fill(submit, node).filter(Boolean), error);
  return node;
}

function textBox(label, draft, placeholder = label) {
  const box = withProperties(el("textarea"), { ariaLabel: label, placeholder, rows: 1, value: drafts.get(draft) ?? "" });
  box.dataset.draft = draft;
  box.oninput = () => drafts.set(draft, box.value);
  submitOnEnter(box);
  return box;
}

export function submitOnEnter(box) {
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.form.requestSubmit();
  };
}

const result = (call, output) => ({ type: `${call.type}_output`, call_id: call.call_id, output });

function approvalForm(request, send) {
  return form(`Approval of ${request.name}`, send, (submit) => {
    const reason = textBox("Reason (optional)", request.name + request.arguments);
    const answer = (approve) => () =>
      submit([{ type: "mcp_approval_response", approval_request_id: request.id, approve, reason: reason.value || undefined }]);
    return [
      card("plain", [`${request.server_label} needs approval`, el("code", request.name)], code(request.arguments)),
      el("div.actions", button("button.primary", "Approve", answer(true)), button("button", "Decline", answer(false)), reason),
    ];
  });
}

function questionForm(call, send) {
  const { name, question, schema } = questionIn(call);
  return form(`Question ${name}`, send, (submit, node) => {
    const heading = card("plain", ["question", el("code", name)], el("div.text", question));
    const answer = (value) => submit([result(call, JSON.stringify(value))]);
    if (schema.type === "boolean" || schema.enum) {
      const label = (value) => (typeof value === "string" ? value : value === true ? "Yes" : value === false ? "No" : JSON.stringify(value));
      const choices = (schema.enum ?? [true, false]).map((value) => button("button", label(value), () => answer(value)));
      return [heading, el("div.actions", ...choices)];
    }
    const isText = schema.type === "string";
    const box = withProperties(textBox("Your answer", call.arguments, isText ? "Your answer" : "Your answer, as JSON"), { required: true });
    node.addEventListener("submit", () => (isText ? answer(box.value) : submit([result(call, box.value)])));
    return [heading, !isText && el("details", el("summary", "Schema"), code(schema)), el("div.actions", box, el("button.primary", "Answer"))];
  });
}

/** One form for all, since a model must get the results of its calls together. */
function resultsForm(calls, send) {
  return form("Results of the tool calls", send, (submit, node) => {
    const boxes = calls.map((call) => withProperties(textBox(`The result of ${call.name}`, call.call_id), { required: true }));
    node.addEventListener("submit", () => submit(calls.map((call, index) => result(call, boxes[index].value))));
    return [
      ...calls.map((call, index) => card("plain", ["tool call", el("code", call.name)], code(call.arguments ?? call.input), boxes[index])),
      el("div.actions", el("button.primary", calls.length > 1 ? "Send results" : "Send result")),
    ];
  });
}

/** The fields that make a request the next turn of this thread. */
export function following(id, thread) {
  return thread.is_conversation ? { conversation: id } : { previous_response_id: thread.previous_response_id };
}
