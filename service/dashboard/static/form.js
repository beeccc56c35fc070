// The new-sweep form. The API checks the spec, and its errors are marked at their lines.

const [form, preset, spec, lines, plan, verdict, start] = "new preset spec lines plan verdict start"
  .split(" ")
  .map((id) => document.getElementById(id));
let pristine = spec.value;
let chosen = preset.value;
let timer, key;
let latest = 0;

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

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

function showProblem({ detail, errors = [] }) {
  plan.textContent = errors.length ? "The spec needs mending" : "The spec was not accepted";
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

function showPlan({ spec: { seeds, method }, trials, warnings }) {
  const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
  plan.textContent = trials === null ? "As many trials as time allows" : count(trials, "trial");
  verdict.replaceChildren(
    element("p", "quiet", `A ${method} search, with ${count(seeds, "seed")} for each trial.`),
    ...warnings.map((warning) => element("p", "note warning", warning)),
  );
  spec.ariaInvalid = false;
  number();
}

async function post(query, headers = {}) {
  try {
    const answer = await fetch(`/sweeps${query}`, { method: "POST", body: spec.value, headers });
    if (answer.status === 401) return [false, { detail: "Sign in again, in another tab." }];
    return [answer.ok, await answer.json()];
  } catch {
    return [false, { detail: "The service did not answer." }];
  }
}

async function check() {
  const mine = ++latest;
  const [ok, body] = await post("?dry_run=true");
  if (mine === latest) (ok ? showPlan : showProblem)(body);
}

function changed() {
  // One key for each text, so that sending it twice starts one sweep.
  key = crypto.getRandomValues(new Uint32Array(4)).join("-");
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
  start.disabled = true;
  plan.textContent = "Starting…";
  const [ok, body] = await post("", { "Idempotency-Key": key });
  start.disabled = false;
  if (ok) location.assign(`/ui/sweeps/${body.id}`);
  else showProblem(body);
};

spec.oninput = changed;
window.onpageshow = changed;
