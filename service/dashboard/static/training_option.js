// How ECharts draws lines of training. A point is [x, y, least value, greatest value, runs there].

import { shown } from "./dom.js";

export const AXES = { step: "Step", epoch: "Epoch", time: "Time" };
const TIME_UNITS = [[3600, "Hours"], [60, "Minutes"]];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 7 });
const tick = (value) => (Math.abs(value) >= 1e4 && Math.abs(value) < 1e15 ? compact.format(value) : shown(value, 6));
const extent = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

// The size in seconds and the name of the unit in which an axis is drawn.
export function unitOf(axis, lines) {
  if (axis !== "time") return [1, AXES[axis]];
  const [, last] = extent(lines.map(({ points }) => points.at(-1)[0]));
  const [size, name] = TIME_UNITS.find(([seconds]) => last > 3 * seconds) ?? [1, "Seconds"];
  return [size, `${name} of training`];
}

// ECharts would stretch a log axis to whole powers of ten, and flatten a curve that spans less.
function logAxis(values) {
  const [low, high] = extent(values.filter((value) => value > 0));
  if (low > high) return { type: "log" };
  const [min, max] = [low / 1.02, high * 1.02];
  const [first, last] = [min, max].map((end) => Math.floor(Math.log10(end)));
  const decades = Array.from({ length: last - first + 1 }, (_, k) => first + k);
  const multiples = (factors) => decades.flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`))).filter((value) => min <= value && value <= max);
  const even = [0.1, 0.5, 0.9].map((share) => Number((min + share * (max - min)).toPrecision(4)));
  const customValues = [[1], [1, 2, 5], [1, 2, 3, 4, 5, 6, 7, 8, 9]].map(multiples).find(({ length }) => length >= 3) ?? even;
  return { type: "log", min, max, axisTick: { customValues }, axisLabel: { customValues, formatter: tick, hideOverlap: true } };
}

function seriesOf({ name, color, points, runs }, { log, smoothed, size }) {
  const drawable = (value) => (log && value <= 0 ? null : value);
  const column = (k) => points.map((point) => [point[0] / size, drawable(point[k])]);
  const line = (role, data, lineStyle) => ({ id: `${name} ${role}`, name, color, type: "line", silent: true, showSymbol: false, data, lineStyle });
  // A mean jumps where a run ends, so the part that lacks some runs must look different.
  const isWhole = (k) => points[k]?.[4] === runs;
  const part = (keeps) => column(1).map(([x, y], k) => [x, keeps(k) ? y : null]);
  const dots = { showSymbol: points.length < 30, symbolSize: 5, z: 3 };
  const series = [{ ...line("value", part(isWhole), { width: 1.8 }), ...dots, symbol: "circle" }];
  if (points.some((_, k) => !isWhole(k))) {
    series.push({ ...line("partial", part((k) => [k - 1, k, k + 1].some((near) => points[near] && !isWhole(near))), { width: 1.5, type: "dashed" }), ...dots });
  }
  if (runs === 1 && smoothed) series.push(line("raw", column(2), { width: 1, opacity: 0.25 }));
  if (runs > 1) {
    const edge = [...column(2), ...column(3).reverse()].filter(([, y]) => y !== null);
    const band = (api) => ({ type: "polygon", shape: { points: edge.map((point) => api.coord(point)) }, style: { fill: color, stroke: color, opacity: 0.16 } });
    series.push({ id: `${name} range`, name, type: "custom", silent: true, clip: true, data: edge, progressive: 0, renderItem: (item, api) => (item.dataIndexInside ? null : band(api)) });
  }
  return series;
}

function valuesAt(x, lines) {
  return lines.filter(({ points }) => points[0][0] <= x && x <= points.at(-1)[0]).slice(0, 12).map(({ name, points, runs }) => {
    const [, y, , , there] = points.reduce((best, point) => (Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best));
    return `${name}: ${shown(y)}${there < runs ? ` (${there} of ${runs} runs)` : ""}`;
  });
}

export function optionOf(lines, { axis, title, log, smoothed, start, end }) {
  const [size, name] = unitOf(axis, lines);
  const axisLabel = { formatter: tick, hideOverlap: true };
  const values = () => lines.flatMap(({ points }) => points.flatMap((point) => point.slice(1, 4)));
  const formatter = ([{ axisValue }]) => [`${name} ${tick(axisValue)}`, ...valuesAt(axisValue * size, lines)].join("\n");
  const [min, max] = [start, end].map((edge) => (edge === null ? null : edge / size));
  const last = max ?? extent(lines.map(({ points }) => points.at(-1)[0]))[1] / size;
  return {
    animation: false,
    grid: { left: 8, right: 16, top: 36, bottom: 8, outerBoundsMode: "same", outerBoundsContain: "all" },
    tooltip: { trigger: "axis", renderMode: "richText", confine: true, formatter },
    toolbox: { show: false },
    brush: { xAxisIndex: 0, seriesIndex: [], outOfBrush: { colorAlpha: 1 } },
    xAxis: { type: "value", name, nameLocation: "middle", nameGap: 26, min, max: max ?? "dataMax", minInterval: axis === "step" ? 1 : null, splitNumber: 4, axisLine: { onZero: false }, axisLabel: { ...axisLabel, showMinLabel: Number.isInteger(min ?? 0) ? null : false, showMaxLabel: Number.isInteger(last) ? null : false } },
    yAxis: { type: "value", name: title + (log ? ", log scale" : ""), nameTextStyle: { align: "left" }, nameTruncate: { maxWidth: 280 }, scale: true, axisLine: { onZero: false }, axisLabel, ...(log ? logAxis(values()) : {}) },
    series: lines.flatMap((line) => seriesOf(line, { log, smoothed, size })),
  };
}
