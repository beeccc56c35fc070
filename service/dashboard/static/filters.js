// What a column's filter means: `a..b`, `>a` or `<b` for numbers, `=a|b` for exact values, else a part.

import { shown } from "./dom.js";

const NUMBER = String.raw`\s*([-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?)\s*`;
const RANGE = new RegExp(`^(?:${NUMBER})?\\.\\.(?:${NUMBER})?$`, "i");
const BOUND = new RegExp(`^([<>])(=?)${NUMBER}$`, "i");

export function rangeOf(text) {
  const [range, low = -Infinity, high = Infinity] = RANGE.exec(text.trim()) ?? [];
  return range && [Number(low), Number(high)];
}

export function passes(text, value) {
  if (!(text = text.trim())) return true;
  if (value === null || value === undefined) return false;
  if (text.startsWith("=")) return text.slice(1).split("|").some((one) => [String(value), shown(value)].includes(one));
  if (typeof value !== "number") return String(value).toLowerCase().includes(text.toLowerCase());
  const range = rangeOf(text);
  if (range) return range[0] <= value && value <= range[1];
  const [bound, side, orEqual, limit] = BOUND.exec(text) ?? [];
  if (bound) return value === Number(limit) ? orEqual === "=" : value < Number(limit) === (side === "<");
  return [value, Number(shown(value))].includes(Number(text));
}
