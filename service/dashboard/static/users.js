// An admin's forms. A new token is shown once, so it stays outside the parts that refresh.

import { ask, byId, say } from "./dom.js";
import { refresh } from "./live.js";

async function send(url, method, values) {
  const headers = { "Content-Type": "application/json" };
  const { ok, body } = await ask(url, { method, headers, body: values && JSON.stringify(values) });
  say("refused", ok ? "" : `Refused: ${body.detail}.`);
  if (ok && body.token) say("token", `The token of ${body.name}, shown only now: ${body.token}`);
  await refresh();
}

byId("user").onsubmit = (event) => {
  event.preventDefault();
  const { name, admin, max_cpus: cpus, max_gpus: gpus } = event.target.elements;
  const limits = Object.fromEntries([cpus, gpus].filter(({ value }) => value).map((one) => [one.name, Number(one.value)]));
  const changes = { limit: limits, liftCpus: { max_cpus: null }, liftGpus: { max_gpus: null } }[event.submitter.value];
  if (changes) send(`/users/${encodeURIComponent(name.value)}`, "PATCH", changes);
  else send("/users", "POST", { name: name.value, admin: admin.checked, ...limits });
};

document.addEventListener("click", ({ target, detail }) => {
  const name = target.dataset?.tokenOf;
  if (name && detail < 2 && confirm(`Replace the token of ${name}? The old one stops working.`)) send(`/users/${name}/token`, "POST");
});
