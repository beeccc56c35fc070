// Which trials a sweep's learning curves show, and how they are grouped into lines.

import * as address from "./address.js";
import { shown } from "./dom.js";
import { selected } from "./table.js";

const [MOST_LINES, MOST_GROUPED, LEADERS, RANGES] = [8, 200, 3, 4];
const numbersOf = (rows) => rows.map(({ number }) => number);

// Too many values for a line each are split into ranges that hold about as many trials.
function rangesOf(values) {
  const sorted = values.filter((value) => typeof value === "number").sort((a, b) => a - b);
  const cuts = Array.from({ length: RANGES }, (_, k) => sorted[Math.floor((k * sorted.length) / RANGES)]);
  const ranges = Map.groupBy(sorted, (value) => cuts.findLast((cut) => cut <= value));
  const nameOf = (range) => [...new Set([range[0], range.at(-1)])].map((end) => shown(end, 3)).join(" to ");
  return new Map([...ranges.values()].flatMap((range) => range.map((value) => [value, nameOf(range)])));
}

function byValue(rows, { key, title, numeric }) {
  const values = rows.map((row) => row[key]);
  const ranges = numeric && new Set(values).size > MOST_LINES ? rangesOf(values) : new Map();
  const order = (a, b) => (numeric ? (a[key] ?? Infinity) - (b[key] ?? Infinity) : shown(a[key]).localeCompare(shown(b[key]), "en", { numeric: true }));
  const groups = Map.groupBy(rows.toSorted(order), (row) => ranges.get(row[key]) ?? shown(row[key] ?? "none", 8));
  return [...groups].map(([value, members]) => ({ name: `${title}: ${value}`, numbers: numbersOf(members) }));
}

export function trainingGroups({ data, rows }) {
  const columns = data.columns.filter(({ key, kind, shown: varies }) => key === "variant" || (kind === "parameter" && varies));
  const column = columns.find(({ key }) => key === address.get("group"));
  const choices = { groupings: columns.map(({ key, title }) => [key, title]), grouping: column?.key ?? "" };
  const ticked = [...new Set(selected())].map((number) => data.rows.find((row) => row.number === number)).filter(Boolean);
  if (column) {
    // By number, since the table's order would pick the best and flatter every group.
    const all = (ticked.length ? ticked : rows).toSorted((a, b) => a.number - b.number);
    const which = ticked.length ? "selected trials" : "trials in the table";
    const remark = all.length > MOST_GROUPED ? `The first ${MOST_GROUPED} of the ${all.length} ${which}.` : `The ${which}.`;
    return { ...choices, groups: byValue(all.slice(0, MOST_GROUPED), column), remark };
  }
  const leaders = rows.filter((row) => row.rank).sort((a, b) => a.rank - b.rank).slice(0, LEADERS);
  const running = rows.filter((row) => row.state === "running").slice(0, MOST_LINES - leaders.length);
  const usual = [...new Set([...leaders, ...running, ...rows])].slice(0, Math.max(LEADERS, leaders.length + running.length));
  const groups = (ticked.length ? ticked.slice(-MOST_LINES) : usual).map(({ number }) => ({ name: `trial ${number}`, numbers: [number] }));
  if (ticked.length > MOST_LINES) return { ...choices, groups, remark: `The last ${MOST_LINES} of the ${ticked.length} selected trials. Group them to see all.` };
  return { ...choices, groups, remark: ticked.length ? "The selected trials." : "The best and the running trials, until you select some in the table." };
}
