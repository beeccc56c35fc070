// An admin's forms. A new token is shown once, so it is in a dialog that only its reader closes.

import { tell } from "./actions.js";
import { byId } from "./dom.js";
import { act } from "./live.js";

const [add, edit, dialog, takeOver] = ["add", "edit", "new-token", "take-over"].map(byId);
const ME = byId("usage").dataset.me;
const SETTINGS = ["admin", "max_cpus", "max_gpus"];
const accountIn = (row) => JSON.parse(row.dataset.account);
const accountNamed = (name) => [...document.querySelectorAll("[data-account]")].map(accountIn).find((one) => one.name === name);
const asJson = (method, values) => ({ method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(values) });
let editing;

// An empty limit is none.
function settingsIn(form) {
  const limit = (name) => (form.elements[name].value ? Number(form.elements[name].value) : null);
  return { admin: form.elements.admin.value === "true", max_cpus: limit("max_cpus"), max_gpus: limit("max_gpus") };
}

function showToken(name, token) {
  byId("whose").textContent = name === ME ? "Your new token" : `The token of ${name}`;
  byId("about-token").textContent = token ? "It is shown only now. Use it to sign in here, and for the command “depthsweep login”." : "Making it…";
  byId("token").textContent = token;
  Object.assign(byId("copy-token"), { textContent: "Copy", disabled: !token });
  byId("dismiss-token").disabled = !token;
  if (!dialog.open) dialog.showModal();
}

byId("copy-token").onclick = async ({ target }) => {
  getSelection().selectAllChildren(byId("token"));
  // Over plain HTTP there is no `navigator.clipboard`.
  const isCopied = await (navigator.clipboard?.writeText(byId("token").textContent).then(() => true, () => false) ?? document.execCommand("copy"));
  target.textContent = isCopied ? "Copied" : "Copy the selection yourself";
};
// The second click of a double click on Add may land here.
byId("dismiss-token").onclick = ({ detail }) => detail < 2 && dialog.close();
dialog.onclose = () => dialog.open || byId("token").replaceChildren();

function offerTakeOver(isOffered) {
  takeOver.hidden = !isOffered;
  add.elements.take_over.checked = false;
}

add.elements.name.oninput = () => offerTakeOver(false);

add.onsubmit = async (event) => {
  event.preventDefault();
  const name = add.elements.name.value;
  const wanted = { name, ...settingsIn(add), take_over: add.elements.take_over.checked };
  const answer = await act("/users", asJson("POST", wanted), add, ({ ok, body }) => {
    if (!ok) return;
    add.reset();
    offerTakeOver(false);
    showToken(body.name, body.token);
  });
  if (answer?.status === 409 && add.elements.name.value === name) offerTakeOver(accountNamed(name)?.removed);
};

function replaceToken({ name }, button) {
  const question = name === ME ? "Replace your own token?" : `Replace the token of ${name}?`;
  if (!confirm(`${question} The old one stops working.`)) return;
  // It opens first, since the page is not reloaded under it when one's own sign-in ends.
  showToken(name, "");
  act(`/users/${name}/token`, { method: "POST" }, button, async ({ ok, body }) => {
    if (!ok) return dialog.close();
    if (name === ME) await signIn(body.token);
    showToken(name, body.token);
  });
}

function signIn(token) {
  return fetch("/ui/sign-in", { method: "POST", body: new URLSearchParams({ token }), redirect: "manual" }).catch(() => {});
}

function startEditing(account) {
  editing = account;
  byId("edited").textContent = `Edit ${account.name}`;
  for (const name of SETTINGS) Object.assign(edit.elements[name], { value: account[name] ?? "", ariaInvalid: null });
  edit.hidden = false;
  edit.scrollIntoView({ block: "nearest" });
  edit.elements.admin.focus();
}

byId("leave").onclick = () => (edit.hidden = true);

edit.onsubmit = (event) => {
  event.preventDefault();
  // Only what was edited is sent, so that another admin's change meanwhile stays.
  const { name } = editing;
  const changes = Object.fromEntries(Object.entries(settingsIn(edit)).filter(([key, value]) => value !== editing[key]));
  const stepsDown = name === ME && changes.admin === false;
  if (stepsDown && !confirm("Make yourself a member? Only another admin can undo that.")) return;
  act(`/users/${name}`, asJson("PATCH", changes), edit, ({ ok, body }) => {
    if (!ok) return;
    edit.hidden = true;
    add.hidden = stepsDown;
    const [cpus, gpus] = [body.max_cpus, body.max_gpus].map((limit) => limit ?? "any number of");
    tell("done", `${name} is ${body.admin ? "an admin" : "a member"}, and may use ${cpus} CPUs and ${gpus} GPUs.`);
  });
};

byId("usage").onclick = ({ target }) => {
  const action = { edit: startEditing, token: replaceToken }[target.dataset.acts];
  action?.(accountIn(target.closest("tr")), target);
};
