// The fields for a new sweep's secrets. Their values are sent in a header, and never stored.

import { byId, element } from "./dom.js";

const FIELD = "environment.secrets.";
const holder = byId("secrets");
const inputs = () => [...holder.querySelectorAll("input")];

// The secret that this error of the API asks for, if it asks for one.
export const secretAskedBy = ({ field }) => (field?.startsWith(FIELD) ? field.slice(FIELD.length) : null);

// Those that are `kept` have a value already, which the page never learns.
export function askFor(names, kept) {
  for (const input of inputs()) if (!names.includes(input.name)) input.parentNode.remove();
  for (const name of names) {
    if (inputs().some((input) => input.name === name)) continue;
    holder.append(element("label", {}, name, element("input", { name, type: "password", autocomplete: "off" })));
  }
  for (const input of inputs()) input.placeholder = kept.includes(input.name) ? "carried over" : "";
  holder.hidden = !names.length;
}

export const secretsAskedFor = () => inputs().map((input) => input.name);

export function secretsHeader() {
  const entered = inputs().filter((input) => input.value);
  const json = JSON.stringify(Object.fromEntries(entered.map((input) => [input.name, input.value])));
  // A header can hold only ASCII.
  const escaped = (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return { "Depthsweep-Secrets": json.replace(/[^ -~]/g, escaped) };
}
