// The table of trials as a CSV file: its rows, order and columns, with numbers in full.

import { element } from "./dom.js";

const KINDS = { parameter: "params", metric: "metrics" };

function field(value) {
  if (typeof value !== "string") return String(value ?? "");
  // A spreadsheet would run these as formulas.
  const text = /^(\s*[=+\-@]|[\t\r\n])/.test(value) ? `'${value}` : value;
  // Some spreadsheets split a line at semicolons or tabs.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// Each is a name, the kind of its column, and a function of a row.
function fieldsOf({ key, name, title, kind }, rows) {
  if (kind === "fact") return [[title.toLowerCase(), kind, (row) => row[key]]];
  const end = (sign) => (row) => (typeof row[`±${key}`] === "number" ? row[key] + sign * row[`±${key}`] : null);
  const interval = [[`${name}_ci95_low`, kind, end(-1)], [`${name}_ci95_high`, kind, end(1)]];
  return [[name, kind, (row) => row[key]], ...(rows.some((row) => end(1)(row) !== null) ? interval : [])];
}

export function csvOf(columns, rows) {
  const remarks = rows.some((row) => row.remark) ? [{ key: "remark", title: "Remark", kind: "fact" }] : [];
  const fields = [...columns, ...remarks].flatMap((column) => fieldsOf(column, rows));
  // A parameter may well be called `rank` or `epochs`.
  const isShared = (name) => fields.filter(([other]) => other === name).length > 1;
  const header = fields.map(([name, kind]) => (KINDS[kind] && isShared(name) ? `${KINDS[kind]}.${name}` : name));
  const lines = [header, ...rows.map((row) => fields.map(([, , valueIn]) => valueIn(row)))];
  return lines.map((line) => `${line.map(field).join(",")}\r\n`).join("");
}

export function save(name, csv) {
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
