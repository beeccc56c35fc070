// The form that adds a data set. Its options open when a file has not spoken for itself.

import { send } from "./actions.js";
import { ask, byId, say } from "./dom.js";

const [form, file, name] = ["add", "file", "name"].map(byId);
let isNamedByHand = name.readOnly;
let suggesting;

// The service suggests the name, since it knows which are taken.
function suggestName() {
  if (isNamedByHand) return;
  name.value = "";
  if (!file.files.length) return (suggesting = null);
  const query = new URLSearchParams([...file.files].slice(0, 20).map((one) => ["file", one.name]));
  const mine = (suggesting = ask(`/ui/dataset-name?${query}`).then(({ ok, body }) => {
    if (ok && mine === suggesting && !isNamedByHand) name.value = body.name;
  }));
}

file.onchange = window.onpageshow = suggestName;
name.oninput = () => (isNamedByHand = name.value !== "");

form.onsubmit = async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  if (!name.value) suggestName();
  await suggesting;
  say("reading", "Sending and reading the files…");
  send("/datasets", { method: "POST", body: new FormData(form) }, form, ({ ok, status, body }) => {
    say("reading", "");
    if (ok) location.assign(`/ui/datasets/${encodeURIComponent(body.name)}`);
    else if (status === 422 || status === 409) byId("options").open = true;
  });
};
