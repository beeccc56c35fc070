// The form that adds a data set. Its options open when a file has not spoken for itself.

import { ask, byId, say } from "./dom.js";

const form = byId("add");

byId("file").onchange = ({ target }) => {
  byId("name").value ||= (target.files[0]?.name ?? "").split(".")[0].toLowerCase().replace(/[^a-z0-9_-]+/g, "-");
};

form.onsubmit = async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = true;
  say("refused", "");
  say("reading", "Sending and reading the files…");
  const { ok, status, body } = await ask("/datasets", { method: "POST", body: new FormData(form) });
  form.ariaBusy = null;
  say("reading", "");
  if (ok) return location.assign(`/ui/datasets/${encodeURIComponent(body.name)}`);
  say("refused", `${body.detail}.`);
  if (status === 422 || status === 409) byId("options").open = true;
};
