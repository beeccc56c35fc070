// The options of each chart, for ECharts. It draws on a canvas, so users' text stays text.

import { shown } from "./dom.js";

export const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255"];
const STATES = { complete: "#0072B2", pruned: "#E69F00", running: "#56B4E9" };
const isNumber = (value) => typeof value === "number";
const levels = (rows, key) => [...new Set(rows.map((row) => shown(row[key] ?? "–")))].sort();

export const base = {
  animation: false,
  color: COLOURS,
  grid: { left: 16, right: 24, top: 48, bottom: 12, outerBoundsMode: "same", outerBoundsContain: "all" },
  legend: { top: 0, type: "scroll" },
  tooltip: { renderMode: "richText", confine: true, formatter: ({ name, seriesName }) => name || seriesName },
};

function spansDecades(values) {
  const sorted = values.filter(isNumber).sort((a, b) => a - b);
  return sorted[0] > 0 && sorted.at(-1) >= 20 * sorted[0] && sorted[sorted.length >> 1] < 0.34 * sorted.at(-1);
}

function axis(name, values, more = {}) {
  const type = spansDecades(values) ? "log" : "value";
  const axisLabel = { formatter: (value) => shown(value), hideOverlap: true };
  return { name: name + (type === "log" ? ", log scale" : ""), type, scale: true, nameLocation: "middle", nameGap: 30, axisLabel, ...more };
}

function byState(rows, goal, place) {
  return Object.entries(STATES).map(([state, color]) => {
    const own = rows.filter((row) => row.state === state && isNumber(row[goal.key]));
    const data = own.map((row) => ({ name: `trial ${row.number}: ${shown(row[goal.key])}`, number: row.number, value: [place(row), row[goal.key]] }));
    const name = state === "complete" ? state : `${state}, at its last epoch`;
    return { name, color, type: "scatter", symbol: state === "complete" ? "circle" : "emptyCircle", symbolSize: own.length > 500 ? 4 : 8, data };
  }).filter(({ data }) => data.length);
}

export function scatter(rows, x, goal) {
  const having = rows.filter((row) => !x.numeric || isNumber(row[x.key]));
  const named = { name: x.title, type: "category", data: levels(having, x.key), nameLocation: "middle", nameGap: 30 };
  return {
    xAxis: x.numeric ? axis(x.title, having.map((row) => row[x.key])) : named,
    yAxis: axis(goal.title, having.map((row) => row[goal.key])),
    series: byState(having, goal, (row) => (x.numeric ? row[x.key] : shown(row[x.key] ?? "–"))),
  };
}

export function progress(rows, goal, direction) {
  const ended = rows.filter((row) => isNumber(row.ended)).sort((a, b) => a.ended - b.ended);
  const [size, unit] = [[3600, "Hours"], [60, "Minutes"]].find(([seconds]) => ended.at(-1)?.ended > 3 * seconds) ?? [1, "Seconds"];
  let best;
  const record = ended.filter((row) => row.counts).map((row) => {
    best = Math[direction === "maximize" ? "max" : "min"](best ?? row[goal.key], row[goal.key]);
    return [row.ended / size, best];
  });
  return {
    xAxis: axis(`${unit} since the sweep was submitted`, []),
    yAxis: axis(goal.title, ended.map((row) => row[goal.key])),
    series: [...byState(ended, goal, (row) => row.ended / size), { name: "best so far", color: "#009E73", type: "line", step: "end", showSymbol: false, data: record }],
  };
}

// Each axis has `place` and `value`, which go between a trial's value and its height on that axis.
export function parallelAxes(rows, columns) {
  return columns.map((column) => {
    const values = rows.map((row) => row[column.key]);
    if (!column.numeric) {
      const data = levels(rows, column.key);
      return { column, data, place: (value) => data.indexOf(shown(value ?? "–")) };
    }
    const log = spansDecades(values);
    const scaled = (value) => (log ? Math.log10(value) : value);
    const [low, high] = [Math.min, Math.max].map((pick) => scaled(pick(...values.filter(isNumber))));
    // A line would otherwise cross the axis at a value that its trial does not have.
    const none = values.every(isNumber) ? undefined : low - ((high - low) / 5 || 1);
    return { column, low, none, place: (value) => (isNumber(value) ? scaled(value) : none), value: (place) => (log ? 10 ** place : place) };
  });
}

export function parallel(rows, axes, direction) {
  const last = axes.length - 1;
  const data = rows.map((row) => ({ name: `trial ${row.number}`, number: row.number, value: axes.map(({ column, place }) => place(row[column.key])) }));
  const goals = data.map(({ value }) => value[last]).sort((a, b) => a - b);
  const colours = ["#00429d", "#73a2c6", "#d9b44a"];
  return {
    legend: { show: false },
    parallel: { left: 40, right: 70, top: 40, bottom: 20 },
    parallelAxis: axes.map(({ column, data: names, value, low, none }, dim) => ({
      dim,
      name: column.title,
      nameTruncate: { maxWidth: 110 },
      realtime: false,
      ...(names ? { type: "category", data: names } : { scale: true, min: none, axisLabel: { formatter: (place, k) => (none === undefined || place >= low ? shown(value(place), 3) : k ? "" : "none") } }),
    })),
    visualMap: { show: false, dimension: last, min: goals[0], max: goals.at(-1), inRange: { color: direction === "maximize" ? colours.reverse() : colours } },
    series: [{ type: "parallel", data, lineStyle: { width: 1.5, opacity: rows.length > 500 ? 0.2 : 0.7 }, inactiveOpacity: 0.04, progressive: 2000 }],
  };
}

export function differences(items, title, labelWidth) {
  const line = (item, api) => {
    const [[x1, y], [x2]] = [1, 2].map((end) => api.coord([api.value(end), item.dataIndex]));
    return { type: "line", shape: { x1, y1: y, x2, y2: y }, style: { stroke: COLOURS[0], lineWidth: 2 } };
  };
  const zero = { silent: true, symbol: "none", label: { show: false }, lineStyle: { color: "#444" }, data: [{ xAxis: 0 }] };
  return {
    legend: { show: false },
    grid: { ...base.grid, top: 12 },
    xAxis: axis(title, [], { scale: false, nameTextStyle: { lineHeight: 15 }, splitNumber: labelWidth < 200 ? 2 : 5 }),
    yAxis: { type: "category", inverse: true, data: items.map(({ label }) => label), axisLabel: { width: labelWidth, overflow: "break", lineHeight: 14, interval: 0 } },
    series: [
      { type: "custom", silent: true, encode: { x: [1, 2], y: 0 }, renderItem: line, data: items.map(({ difference, ci95 }, k) => [k, ...(ci95 ?? [difference, difference])]) },
      { type: "scatter", color: COLOURS[0], markLine: zero, data: items.map(({ difference, verdict }, k) => ({ name: verdict, value: [difference, k] })) },
    ],
  };
}
