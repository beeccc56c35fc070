// Where the new sweep's text comes from: an entry of the menu, or a draft made from one.
// The menu names the text that is shown, and a draft never passes for what it was made from.

import { byId, element } from "./dom.js";

const [menu, spec, note] = ["preset", "spec", "draft"].map(byId);
const DRAFT = `edited spec ${location.search}`;
const CHOICE = `chosen spec ${location.search}`;
const starts = [...menu.options];
const edited = element("option", { disabled: true });
const startNamed = (name) => starts.find((option) => option.text === name);
let start = menu.selectedOptions[0];
let onchange;

// The id of the sweep that the text is a copy of, if it is one.
export const copyOf = () => start.dataset.copyOf;
export const forgetDraft = () => [DRAFT, CHOICE].forEach((name) => sessionStorage.removeItem(name));
const isEdited = () => spec.value !== start.dataset.spec;

function label() {
  edited.text = `${start.text}, edited`;
  if (isEdited()) menu.prepend(edited);
  else edited.remove();
  (isEdited() ? edited : start).selected = true;
  if (byId("original")) byId("original").hidden = !copyOf();
}

function show(option, text = option.dataset.spec) {
  start = option;
  spec.value = text;
  sessionStorage.setItem(CHOICE, start.text);
  label();
  onchange();
}

function describe(draft, isShown) {
  const what = isShown ? `This is your unsent draft, made from ${draft.from}.` : `You also have an unsent draft, made from ${draft.from}.`;
  const isOutdated = draft.base !== startNamed(draft.from).dataset.spec;
  byId("about-draft").textContent = isOutdated ? `${what} The original has changed since you made it.` : what;
  byId("restore").hidden = isShown;
  note.hidden = false;
}

function dropDraft() {
  sessionStorage.removeItem(DRAFT);
  note.hidden = true;
}

// `changed` is called whenever the text is new, and once at the start.
export function watchText(changed) {
  onchange = changed;
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  let isRestored = false;
  const restore = () => {
    isRestored = true;
    show(startNamed(draft.from), draft.text);
    describe(draft, true);
  };

  spec.oninput = () => {
    const base = isRestored ? draft.base : start.dataset.spec;
    sessionStorage.setItem(DRAFT, JSON.stringify({ from: start.text, base, text: spec.value }));
    if (!isEdited()) dropDraft();
    if (!isRestored) note.hidden = true; // This text has taken the place of the draft on offer.
    isRestored &&= isEdited();
    label();
    changed();
  };
  menu.onchange = () => {
    const chosen = menu.selectedOptions[0];
    if (isEdited() && !confirm(`Replace your changes with ${chosen.text}?`)) return label();
    if (isEdited()) dropDraft();
    isRestored = false;
    show(chosen);
  };
  byId("restore").onclick = () => (restore(), spec.focus());
  byId("discard").onclick = () => {
    dropDraft();
    isRestored = false;
    show(start);
    spec.focus();
  };

  // A reload keeps the page as it was. A link, such as Copy, leads to what it names.
  const isReturn = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  const hasDraft = draft && startNamed(draft.from);
  if (isReturn && hasDraft) return restore();
  if (hasDraft) describe(draft, false);
  show((isReturn && startNamed(sessionStorage.getItem(CHOICE))) || start);
}
