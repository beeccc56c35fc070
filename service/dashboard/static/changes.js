// The forms that extend, steer or confirm a sweep. Each sends only what was edited.

import { byId, say } from "./dom.js";
import { act } from "./live.js";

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

for (const form of document.querySelectorAll("form[data-changes]")) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    const tree = new Map();
    const edited = [...form.querySelectorAll("input")].filter((one) => one.required || "always" in one.dataset || one.value !== one.defaultValue);
    for (const input of edited) {
      const path = JSON.parse(input.dataset.path);
      const text = input.value.trim();
      const holder = path.slice(0, -1).reduce((map, key) => map.get(key) ?? map.set(key, new Map()).get(key), tree);
      holder.set(path.at(-1), path.at(-1) === "values" ? list(text, input.defaultValue) : text ? scalar(text) : "null");
    }
    if (!edited.length) return say("refused", "Nothing was edited.");
    if ((await act(form.dataset.changes, { method: "PATCH", body: written(tree) }, form))?.ok) location.reload();
  };
}
