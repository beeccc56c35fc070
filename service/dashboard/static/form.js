// The new-sweep form. The API checks the spec, and its errors are marked at their lines.

import { ask, byId, element as made } from "./dom.js";

const [form, preset, spec, lines, plan, verdict] = "new preset spec lines plan verdict".split(" ").map(byId);
const DRAFT = `draft${location.search}`;
const element = (tag, className, text = "") => made(tag, { className }, text);
let pristine = spec.value;
let chosen = preset.value;
let timer, key;
let latest = 0;
let keyed;
[spec.value, key] = JSON.parse(sessionStorage.getItem(DRAFT)) ?? [spec.value];
if (key) keyed = spec.value;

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

function showProblem({ detail, errors = [] }, title = "The spec was not accepted") {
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

function showPlan({ spec: { seeds, folds, method }, trials, warnings, picked }) {
  const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
  const each = folds ? count(folds, "fold") : seeds.max ? `up to ${seeds.max} seeds` : count(seeds, "seed");
  plan.textContent = trials === null ? "As many trials as time allows" : count(trials, "trial");
  verdict.replaceChildren(
    element("p", "quiet", `Method: ${method}, with ${each} for each trial. ${picked ?? ""}`),
    ...warnings.map((warning) => element("p", "note warning", warning)),
  );
  spec.ariaInvalid = false;
  number();
}

function post(query, headers = {}) {
  const parts = new URLSearchParams({ ...JSON.parse(form.dataset.code), ...query });
  return ask(`/sweeps?${parts}`, { method: "POST", body: spec.value, headers });
}

async function check() {
  const mine = ++latest;
  const { ok, status, body } = await post({ dry_run: true });
  if (mine !== latest) return;
  if (ok) showPlan(body);
  else showProblem(body, status ? undefined : "Not checked yet");
  if (!status) timer = setTimeout(check, 2000);
}

function changed() {
  // One key for each text, so that sending it twice starts one sweep.
  if (keyed !== spec.value) key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  keyed = spec.value;
  sessionStorage.setItem(DRAFT, JSON.stringify([spec.value, key]));
  latest++;
  number();
  clearTimeout(timer);
  timer = setTimeout(check, 600);
}

preset.onchange = () => {
  if (spec.value === pristine || confirm("Replace your changes with this preset?")) {
    spec.value = pristine = preset.selectedOptions[0].dataset.spec;
    chosen = preset.value;
    changed();
  }
  preset.value = chosen;
};

form.onsubmit = async (event) => {
  event.preventDefault();
  clearTimeout(timer);
  latest++;
  plan.textContent = "Starting…";
  const { ok, status, body } = await post({}, { "Idempotency-Key": key });
  if (ok) {
    sessionStorage.removeItem(DRAFT);
    keyed = null;
    location.assign(`/ui/sweeps/${body.id}`);
  } else if (status && status < 500) {
    showProblem(body);
  } else {
    showProblem({ detail: `${body.detail}. Press Start again: the same text never starts twice.` }, "It may have started");
  }
};

spec.oninput = changed;
window.onpageshow = changed;
