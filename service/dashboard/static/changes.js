// The forms that extend, steer or confirm a sweep. Each sends only what was edited, and says
// beforehand what that will run. The other fields follow the sweep as it changes.

import { forgetKeysOf, isUnanswered, tell } from "./actions.js";
import { ask, byId } from "./dom.js";
import { act } from "./live.js";
import { explained, markWrong } from "./refusals.js";

const TYPING_MS = 300;
const forms = byId("changes");
// For each edited field: the sweep's value and its `spec_tag` when the edit began.
const edits = new WeakMap();
// For each form, the request that its preview is of.
const previewed = new WeakMap();
let timer;

// JSON is put together as text, since JavaScript would turn 1.0 into 1, which is another value.
function scalar(text) {
  if (/^(true|false|null)$/i.test(text)) return text.toLowerCase();
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(Number.isFinite(Number(text)) ? Number(text) : text);
  }
}

// Brackets around it all are a spec's way to write the list, unless its values are lists themselves.
function list(text, before) {
  if (!before.startsWith("[")) text = text.replace(/^\[([^[\]]*)\]$/, "$1");
  try {
    JSON.parse(`[${text}]`);
    return `[${text}]`;
  } catch {
    return `[${text.split(",").map((item) => item.trim()).filter(Boolean).map(scalar)}]`;
  }
}

function written(tree) {
  if (typeof tree === "string") return tree;
  const entry = ([key, own]) => `${JSON.stringify(key)}: ${key === "try_first" ? `[${written(own)}]` : written(own)}`;
  return `{${[...tree].map(entry)}}`;
}

const inputsOf = (root) => [...root.querySelectorAll("input")];
const beginEdit = (input) => edits.set(input, { value: input.defaultValue, specTag: forms.dataset.specTag });

// Null if the form asks for nothing.
function requestOf(form) {
  const tree = new Map();
  const sent = inputsOf(form).filter((input) => input.required || edits.has(input));
  for (const input of sent) {
    const path = JSON.parse(input.dataset.path);
    const text = input.value.trim();
    const holder = path.slice(0, -1).reduce((map, key) => map.get(key) ?? map.set(key, new Map()).get(key), tree);
    holder.set(path.at(-1), path.at(-1) === "values" ? list(text, input.defaultValue) : text ? scalar(text) : "null");
  }
  const body = sent.length ? written(tree) : form.dataset.body;
  // An edit of a value that has changed since would undo that change unseen. The API refuses it.
  const overtaken = sent.find((input) => edits.has(input) && edits.get(input).value !== input.defaultValue);
  const specTag = edits.get(overtaken)?.specTag ?? forms.dataset.specTag;
  return body ? { body, headers: { "If-Match": `"${specTag}"` } } : null;
}

async function preview(form) {
  const [request, output] = [requestOf(form), form.querySelector("output")];
  const asked = JSON.stringify([request, forms.dataset.state]);
  if (previewed.get(form) === asked || form.ariaBusy) return;
  previewed.set(form, asked);
  output.textContent = "";
  markWrong(form, []);
  if (!request) return;
  if (isUnanswered(forms.dataset.api, { method: "PATCH", ...request })) {
    output.textContent = "This was sent, and no answer came. Sending it again will not do it twice.";
    return;
  }
  const { ok, status, body } = await ask(`${forms.dataset.api}/preview`, { method: "POST", ...request });
  if (previewed.get(form) !== asked) return;
  if (!status || status >= 500) return previewed.delete(form);
  const { text, wrong = [] } = ok ? body : explained(body, form);
  output.textContent = ok ? text : `This would be refused: ${text}`;
  markWrong(form, wrong);
}

function previewAll() {
  if (forms.closest("details").open) forms.querySelectorAll("form").forEach(preview);
}

function typed({ target: input }) {
  if (input.value.trim() === input.defaultValue) edits.delete(input);
  else if (!edits.has(input)) beginEdit(input);
  // What the preview says of the text before must not stand beside this one.
  previewed.delete(input.form);
  input.form.querySelector("output").textContent = "";
  clearTimeout(timer);
  timer = setTimeout(previewAll, TYPING_MS);
}

function follow() {
  for (const input of inputsOf(forms)) {
    if (!edits.has(input) && input.value.trim() !== input.defaultValue) input.value = input.defaultValue;
  }
  previewAll();
}

async function submit(event) {
  event.preventDefault();
  const [form, request] = [event.target, requestOf(event.target)];
  if (form.ariaBusy) return;
  if (!request) return tell("refused", "Nothing was edited.");
  const sent = inputsOf(form).map((input) => [input, input.value]);
  const answer = await act(forms.dataset.api, { method: "PATCH", ...request }, form, ({ ok }) => {
    for (const [input, text] of sent) if (ok && input.value === text) edits.delete(input);
    // A point is added to the others, so an earlier one that is sent again is still a repeat.
    if (ok && !form.querySelector("[data-field^=try_first]")) forgetKeysOf(form);
  });
  // The refusal has said what changed, so pressing the button again is a choice made knowing that.
  if (answer?.status === 412) inputsOf(form).filter((input) => edits.has(input)).forEach(beginEdit);
  previewed.delete(form);
  follow();
}

if (forms) {
  forms.addEventListener("input", typed);
  forms.addEventListener("submit", submit);
  forms.closest("details").addEventListener("toggle", previewAll);
  document.addEventListener("refreshed", follow);
}
