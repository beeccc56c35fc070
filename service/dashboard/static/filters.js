// What a column's filter means: `a..b`, `>a` or `<b` for numbers, `=a|b` for exact values, else a part.

import { shown } from "./dom.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const EXAMPLES = "write 20, 8|14, 0.1..0.5, >5 or <=5";

class Unclear extends Error {}

// `standsAlone` is for a value outside a range or a bound, where `8,14` may be a list.
function numberOf(typed, standsAlone) {
  const text = typed.trim().replace(/\s*%$/, "").replaceAll("−", "-").replace(/^([-+])\s+/, "$1");
  const [withComma, whole, fraction] = /^[-+]?(\d*),(\d+)(?:e[-+]?\d+)?$/i.exec(text) ?? [];
  const decimal = withComma ? text.replace(",", ".") : text;
  if (Number(whole) && fraction.length === 3) throw new Unclear(`${text} may mean ${decimal} or ${text.replace(",", "")}; write one of those`);
  if (Number(whole) && standsAlone) throw new Unclear(`${text} may mean ${decimal} or ${text.replace(",", "|")}; write one of those`);
  if (!NUMBER.test(decimal)) throw new Unclear(`${text ? `“${text}” is not a number` : "a number is missing"}; ${EXAMPLES}`);
  return Number(decimal);
}

function attempt(read) {
  try {
    return { found: read() };
  } catch (error) {
    if (error instanceof Unclear) return { problem: error.message };
    throw error;
  }
}

function readRange(text) {
  const ends = text.split("..");
  if (ends.length !== 2 || text.includes("...")) throw new Unclear("a range has two dots, as in 0.1..0.5");
  if (!ends.join("").trim()) throw new Unclear("a range needs an end, as in 0.1..0.5 or 0.1..");
  const [first, second] = ends.map((end, k) => (end.trim() ? numberOf(end) : [-Infinity, Infinity][k]));
  return [Math.min(first, second), Math.max(first, second)];
}

export const rangeOf = (text) => attempt(() => readRange(text)).found;

// A test of a number. One that is asked for by value may also be given as its cell rounds it.
function readNumbers(text) {
  if (text.includes("..")) {
    const [low, high] = readRange(text);
    return (value) => low <= value && value <= high;
  }
  const [bound, side, orEqual, rest] = /^([<>])\s*(=?)(.*)$/.exec(text.replace("≤", "<=").replace("≥", ">=")) ?? [];
  if (bound) {
    const limit = numberOf(rest);
    return (value) => (value === limit ? orEqual === "=" : value < limit === (side === "<"));
  }
  const wanted = text.replace(/^==?/, "").split("|").map((one) => numberOf(one, true));
  return (value, rounded) => [value, Number(shown(value)), Number(rounded)].some((one) => wanted.includes(one));
}

// A test of a value that is not empty.
function read(text, column) {
  if (text.startsWith("!=")) {
    const equals = read(text.slice(1), column);
    return (value, rounded) => !equals(value, rounded);
  }
  if (column.numeric) return readNumbers(text);
  const { found: ofNumber } = attempt(() => readNumbers(text));
  const isExact = text.startsWith("=");
  const body = text.slice(isExact ? 1 : 0);
  const parts = [body, ...body.split("|")].map((one) => one.trim()).filter(Boolean);
  if (!parts.length) throw new Unclear("a value is missing; write =a, or =a|b for either");
  const ofText = (value) => parts.some((one) => (isExact ? value.trim() === one : value.toLowerCase().includes(one.toLowerCase())));
  const compares = ofNumber && /^[<>≤≥]|\.\./.test(text);
  if (compares && column.values?.().every((value) => typeof value !== "number" && !ofText(value ?? ""))) {
    throw new Unclear("the column has no numbers to compare; write a part of the text, or =a|b");
  }
  return (value, rounded) => (typeof value === "number" ? Boolean(ofNumber?.(value, rounded)) || (isExact && ofText(shown(value))) : ofText(value));
}

// Gives `keeps(value, rounded)`. A filter that cannot be understood has a `problem`, and keeps every row.
// `column` has `numeric`, and may have `values()`.
export function parseFilter(text, column) {
  const { found, problem } = text.trim() ? attempt(() => read(text.trim(), column)) : {};
  return { problem, keeps: (value, rounded) => !found || (value !== null && value !== undefined && found(value, rounded)) };
}

export const passes = (text, value) => parseFilter(text, { numeric: false }).keeps(value);
