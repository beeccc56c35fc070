// Builds elements from text, never from markup, and talks to the service.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

// `status` is 0 if no answer came. The request may have been carried out all the same.
export async function ask(url, options) {
  try {
    const answer = await fetch(url, options);
    const body = answer.status === 204 ? null : await answer.json();
    if (answer.status === 401) body.detail = "Sign in again, in another tab";
    return { ok: answer.ok, status: answer.status, body };
  } catch {
    return { ok: false, status: 0, body: { detail: "The service did not answer" } };
  }
}

export function shown(value, digits = 4) {
  if (typeof value !== "number") return String(value ?? "");
  const rounded = Number.isInteger(value) ? value : Number(value.toPrecision(digits));
  return rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : String(rounded);
}

// Scripts set these attributes and fill each <output>, so a fresh page knows nothing of them.
const SET_BY_SCRIPTS = ["aria-busy", "aria-invalid"];

// Changes only what differs, so that selected text, the focus and scrolling stay as they are.
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.nodeName === "OUTPUT") return;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && !SET_BY_SCRIPTS.includes(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const key = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  let next = old.firstChild;
  for (const child of fresh.childNodes) {
    let twin = next;
    if (child.dataset?.key) while (twin && key(twin) !== key(child)) twin = twin.nextSibling;
    if (twin && key(twin) === key(child)) {
      while (next !== twin) next = drop(next);
      morph(twin, child);
      next = twin.nextSibling;
    } else {
      old.insertBefore(document.importNode(child, true), next);
    }
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
