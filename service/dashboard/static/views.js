// The views of a sweep. Each fills the panel, from the trials that pass the table's filters.

import * as address from "./address.js";
import * as charts from "./charts.js";
import { ask, byId, element, shown } from "./dom.js";
import { passes, rangeOf } from "./filters.js";
import { selected } from "./table.js";

const api = () => location.pathname.replace(/^\/ui/, "");
const note = (text) => element("p", { className: "empty" }, text);

function choice(key, label, options, redraw) {
  const value = options.some(([one]) => one === address.get(key)) ? address.get(key) : options[0]?.[0];
  const items = options.map(([one, title]) => element("option", { value: one, selected: one === value }, title));
  const onchange = ({ target }) => (address.set(key, target.value), redraw());
  return [value, element("label", {}, `${label} `, element("select", { onchange }, ...items))];
}

function tableOf(header, rows) {
  const cell = (tag, text, k) => {
    const made = element(tag, {}, text);
    // On a phone each row is a card with no header. Its first cell is its title, unless that is a number.
    if (text && (k || isFinite(text))) made.dataset.label = header[k];
    return made;
  };
  const line = (tag, cells) => element("tr", {}, ...cells.map((text, k) => cell(tag, text, k)));
  const table = element("table", { className: "cards" }, element("thead", {}, line("th", header)), element("tbody", {}, ...rows.map((row) => line("td", row))));
  return element("div", { className: "scroll", tabIndex: 0 }, table);
}

const FORMATS = { png: "PNG", svg: "SVG", pdf: "PDF", csv: "CSV", tex: "LaTeX", md: "Markdown" };

function picture(alt, view, query = {}, formats = ["png", "svg", "pdf", "csv"]) {
  const url = (format) => `${api()}/export/${view}?${new URLSearchParams({ ...query, format })}`;
  const links = formats.map((format) => element("a", { href: url(format), download: "" }, FORMATS[format]));
  const narrow = element("source", { media: "(max-width: 34rem)", srcset: `${url("svg")}&narrow=true` });
  const image = element("img", { alt, className: "alone" });
  const both = element("picture", {}, narrow, image);
  image.src = url("svg"); // Only now, or a phone would fetch both.
  return [both, element("p", { className: "files" }, ...links)];
}

// Each gives {option, label} for a chart, and `above` and `below` for what goes around it.
export const views = {
  parallel({ data, goal, parameters, trials }) {
    const rows = data.rows.filter((row) => row.state === "complete" && typeof row[goal.key] === "number");
    if (!rows.length || !parameters.length) return { above: [note("This needs complete trials that differ in a parameter.")] };
    const axes = charts.parallelAxes(rows, [...parameters.slice(0, 15), goal]);
    const drawn = (chart) => {
      const known = axes.map((axis, parallelAxisIndex) => {
        const intervals = brushOf(axis, rows);
        chart.dispatchAction({ type: "axisAreaSelect", parallelAxisIndex, intervals }, { silent: true });
        return JSON.stringify(intervals);
      });
      chart.on("axisareaselected", ({ parallelAxisId, intervals }) => {
        const k = chart.getOption().parallelAxis.findIndex(({ id }) => id === parallelAxisId);
        if (JSON.stringify(intervals) !== known[k]) trials.filter(axes[k].column.key, filterOf(axes[k], intervals.at(-1)));
      });
    };
    const option = charts.parallel(rows, axes, data.direction);
    option.parallelAxis.forEach((axis) => (axis.id = `axis ${axis.dim}`));
    const hint = "Complete trials; blue is better. Drag along an axis to filter the table, and click it to undo that.";
    return { above: [element("span", { className: "quiet" }, hint)], label: "Parallel coordinates", option, drawn, width: 110 * axes.length };
  },

  scatter({ rows, data, parameters, redraw }) {
    const metrics = data.columns.filter(({ kind }) => kind === "metric");
    if (!parameters.length || !metrics.length) return { above: [note("This needs results of trials that differ in a parameter.")] };
    const pick = (key, label, columns) => {
      const [value, menu] = choice(key, label, columns.map((column) => [column.key, column.title]), redraw);
      return [columns.find((column) => column.key === value), menu];
    };
    const [[y, first], [x, second]] = [pick("y", "Plot", metrics), pick("x", "against", parameters)];
    return { above: [first, second], label: `${y.title} against ${x.title}`, option: charts.scatter(rows, x, y) };
  },

  progress({ rows, goal, data }) {
    if (!rows.some((row) => row.counts)) return { above: [note("No trial has a result that counts yet.")] };
    return { label: `${goal.title} over time`, option: charts.progress(rows, goal, data.direction) };
  },

  importance: ({ data }) => ({ below: picture("Parameter importance", "importance", { at: data.stamp }) }),

  front({ data, redraw }) {
    const [x, menu] = choice("cost", "Against", data.costs.map((name) => [name, name]), redraw);
    return { above: [menu], below: picture(`The Pareto front against ${x}`, "front", { x, at: data.stamp }) };
  },

  async effects({ data, redraw }) {
    const metrics = data.columns.filter(({ kind }) => kind === "metric").map(({ name, title }) => [name, title]);
    const query = metrics.some(([name]) => name === address.get("metric")) ? { metric: address.get("metric") } : {};
    const { ok, body } = await ask(`${location.pathname}/conclusions?${new URLSearchParams(query)}`);
    metrics.sort(([a], [b]) => (b === body.metric) - (a === body.metric)); // By default it is the finding's.
    const menu = body.metric === null ? "" : choice("metric", "Metric", metrics, redraw)[1];
    if (!ok) return { above: [menu, note(`${body.detail}.`)] };
    if (!body.rows.length) return { above: [menu, note((!body.title && body.note) || "There is nothing to show yet.")] };
    const remark = [body.note, !data.ended && "The sweep has not ended, so these may yet change."].filter(Boolean).join(" ");
    const [above, table] = [[menu, element("span", { className: "quiet" }, remark)], tableOf(body.header, body.rows)];
    if (body.figure) return { above, below: [table, ...picture(body.title, body.figure, { ...query, at: data.stamp }, Object.keys(FORMATS))] };
    const items = body.differences.slice(0, 30);
    const option = items.length ? charts.differences(items, `Difference in ${body.metric}\nwith its 95% interval`, Math.min(320, 0.36 * innerWidth)) : undefined;
    return { above, label: `Differences in ${body.metric}`, option, height: 100 + (innerWidth < 890 ? 46 : 32) * items.length, below: [table] };
  },
};

function filterOf({ data, value }, interval) {
  if (!interval) return "";
  if (data) return `=${data.filter((_, k) => interval[0] <= k && k <= interval[1]).join("|")}`;
  return interval.map((place) => Number(value(place).toPrecision(4))).join("..");
}

function brushOf({ column, data, place }, rows) {
  const text = address.get(`f.${column.key}`);
  if (!text) return [];
  const ends = data ? [] : (rangeOf(text) ?? []).map(place);
  if (ends.length && ends.every(Number.isFinite)) return [ends];
  const places = rows.filter((row) => passes(text, row[column.key])).map((row) => place(row[column.key]));
  if (data) return [...new Set(places)].map((k) => [k - 0.3, k + 0.3]);
  return places.length ? [[Math.min(...places), Math.max(...places)]] : [];
}

export async function compare({ data, goal }) {
  const pair = selected().map((number) => data.rows.find((row) => row.number === number));
  const panel = byId("comparison");
  panel.hidden = pair.length !== 2 || !pair.every(Boolean);
  if (panel.hidden) return;
  const asked = String(selected());
  const { ok, body } = await ask(`${api()}/compare?${new URLSearchParams({ a: pair[0].number, b: pair[1].number, metric: goal.name })}`);
  if (String(selected()) !== asked) return;
  // Confirmed trials are compared by their reruns, so those are what is shown.
  const [a, b] = ok ? body.trials.map((number) => data.rows.find((row) => row.number === number)) : pair;
  if (!a || !b) return;
  const differing = data.columns.filter(({ kind, key, shown: usual }) => kind !== "fact" && usual && a[key] !== b[key]);
  const reruns = String([a.number, b.number]) === asked ? "" : `These are the confirmed results of trials ${selected().join(" and ")}. `;
  panel.replaceChildren(
    element("h2", {}, `Trial ${a.number} (a) against trial ${b.number} (b)`),
    element("p", {}, `${reruns}${ok ? body.verdict : body.detail}.`),
    tableOf(["Where they differ", "a", "b"], differing.map(({ key, title }) => [title, shown(a[key] ?? "–"), shown(b[key] ?? "–")])),
    element("small", {}, body.caveat ?? ""),
  );
}
