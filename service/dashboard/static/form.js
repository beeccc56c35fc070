// The new-sweep form. The API checks the spec, and its errors are marked at their lines.

import { send } from "./actions.js";
import { ask, byId, element as made } from "./dom.js";
import { copyOf, forgetDraft, watchText } from "./drafts.js";
import { askFor, secretAskedBy, secretsAskedFor, secretsHeader } from "./secrets.js";

const [form, spec, lines, plan, verdict] = "new spec lines plan verdict".split(" ").map(byId);
const element = (tag, className, text = "") => made(tag, { className }, text);
const keptSecrets = () => (copyOf() ? JSON.parse(form.dataset.keptSecrets) : []);
let timer;
let latest = 0;

function number(wrong = []) {
  spec.rows = Math.max(18, spec.value.split("\n").length + 1);
  const line = (_, i) => element("li", wrong.includes(i + 1) ? "wrong" : "");
  lines.replaceChildren(...spec.value.split("\n").map(line));
}

function goTo(line) {
  const all = spec.value.split("\n");
  const from = all.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  spec.focus();
  spec.setSelectionRange(from, from + (all[line - 1] ?? "").length);
}

function showMissingSecrets(names) {
  plan.textContent = "It needs your secrets";
  verdict.replaceChildren(element("p", "quiet", `Enter ${names.join(", ")}. The sweep's jobs get the values, and no page shows them.`));
  askFor([...new Set([...secretsAskedFor(), ...names])], keptSecrets());
  spec.ariaInvalid = false;
  number();
}

function showProblem({ detail, errors = [] }, title = "The spec was not accepted") {
  if (errors.length && errors.every(secretAskedBy)) return showMissingSecrets(errors.map(secretAskedBy));
  plan.textContent = errors.length ? "The spec needs mending" : title;
  const notes = (errors.length ? errors : [{ message: detail }]).map(({ field, message, line }) => {
    const note = element("p", "note error", message);
    const place = [line && `line ${line}`, field].filter(Boolean).join(" · ");
    if (place) note.prepend(element("b", "", place), element("br", ""));
    if (line) note.onclick = () => goTo(line);
    return note;
  });
  verdict.replaceChildren(...notes);
  spec.ariaInvalid = errors.length > 0;
  number(errors.map((error) => error.line));
}

function showPlan({ spec: { seeds, folds, method, environment }, trials, warnings, picked }) {
  const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
  const each = folds ? count(folds, "fold") : seeds.max ? `up to ${seeds.max} seeds` : count(seeds, "seed");
  plan.textContent = trials === null ? "As many trials as time allows" : count(trials, "trial");
  verdict.replaceChildren(
    element("p", "quiet", `Method: ${method}, with ${each} for each trial. ${picked ?? ""}`),
    ...warnings.map((warning) => element("p", "note warning", warning)),
  );
  askFor(environment?.secrets ?? [], keptSecrets());
  spec.ariaInvalid = false;
  number();
}

function submission(query) {
  const parts = new URLSearchParams({ ...(copyOf() && { copy: copyOf() }), ...query });
  return [`/sweeps?${parts}`, { method: "POST", body: spec.value, headers: secretsHeader(), showsOwnRefusal: true }];
}

async function check() {
  const mine = ++latest;
  const { ok, status, body } = await ask(...submission({ dry_run: true }));
  if (mine !== latest) return;
  if (ok) showPlan(body);
  else showProblem(body, status ? undefined : "Not checked yet");
  if (!status) timer = setTimeout(check, 2000);
}

function changed() {
  latest++;
  number();
  clearTimeout(timer);
  timer = setTimeout(check, 600);
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  clearTimeout(timer);
  latest++;
  plan.textContent = "Starting…";
  const { ok, status, body } = await send(...submission(), form);
  if (ok) {
    forgetDraft();
    form.ariaBusy = true; // Until this page is gone.
    return location.assign(`/ui/sweeps/${body.id}`);
  }
  if (status && status < 500) showProblem(body);
  else showProblem({ detail: `${body.detail}. Press Start again: the same text never starts twice.` }, "It may have started");
};

byId("secrets").oninput = changed;
// The Back button may bring this page back as it was left, with a spec that has changed since.
window.onpageshow = ({ persisted }) => persisted && location.reload();
watchText(changed);
