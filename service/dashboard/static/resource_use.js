// Charts a job's CPU, memory and GPU use over time.

import { base } from "./charts.js";
import { ask, byId, element, shown } from "./dom.js";

const GIB = 2 ** 30;
const PAUSE_SECONDS = 1;
const charts = new Map();
let drawn = "";

function panels(samples) {
  const inBytes = (title, key) => {
    const [size, unit] = samples.some((sample) => sample[key] >= GIB) ? [GIB, "GiB"] : [2 ** 20, "MiB"];
    return { key, title: `${title}, ${unit}`, size };
  };
  const shared = samples.some(({ jobs }) => jobs > 1) ? " (shared)" : "";
  const sharedGpu = samples.some(({ gpus_granted: gpus }) => gpus < 1) ? " (shared)" : shared;
  return [
    { key: "cpus", title: `CPUs${shared}`, limit: "cpus_granted" },
    inBytes(`Memory${shared}`, "memory_bytes"),
    { key: "gpu_percent", title: `GPU busy${sharedGpu}, %`, max: 100 },
    inBytes(`GPU memory${sharedGpu}`, "gpu_memory_bytes"),
  ].filter(({ key }) => samples.some((sample) => sample[key] !== null));
}

// A sample is drawn as level over its stretch of time, and a pause between two as a gap.
function option(samples, { key, title, size = 1, limit, max }) {
  const end = (sample) => Date.parse(sample.at) / 1000;
  const start = end(samples[0]) - samples[0].seconds;
  const [step, unit] = [[3600, "Hours"], [60, "Minutes"]].find(([seconds]) => end(samples.at(-1)) - start > 3 * seconds) ?? [1, "Seconds"];
  const line = (field) =>
    samples.flatMap((sample, k) => {
      const [from, value] = [end(sample) - sample.seconds, sample[field] === null ? null : sample[field] / size];
      const gap = k && from - end(samples[k - 1]) > PAUSE_SECONDS ? [[from, null]] : [];
      return [...gap, [from, value], [end(sample), value]].map(([time, y]) => [Math.max(0, time - start) / step, y]);
    });
  const series = [{ name: "used", type: "line", showSymbol: false, areaStyle: { opacity: 0.12 }, data: line(key) }];
  if (limit) series.push({ name: "granted", type: "line", color: "#59636e", showSymbol: false, lineStyle: { type: "dashed", width: 1 }, data: line(limit) });
  const axisLabel = { formatter: (value) => shown(value, 3), hideOverlap: true };
  return {
    ...base,
    title: { text: title, left: 0, top: 4, textStyle: { fontSize: 13 } },
    legend: { show: Boolean(limit), top: 2, right: 0, itemWidth: 14, itemStyle: { opacity: 0 } },
    tooltip: { trigger: "axis", renderMode: "richText", confine: true, valueFormatter: (value) => shown(value, 3) },
    grid: { ...base.grid, left: 8, right: 12, top: 40 },
    xAxis: { type: "value", name: unit, nameLocation: "middle", nameGap: 24, max: "dataMax", axisLabel: { ...axisLabel, showMaxLabel: false }, splitLine: { show: false } },
    yAxis: { type: "value", min: 0, max, splitNumber: 3, axisLabel },
    series,
  };
}

export async function drawUse() {
  const { source, stamp } = byId("use-summary").dataset;
  const wanted = `${source} ${stamp}`;
  if (wanted === drawn) return;
  drawn = wanted;
  const box = byId("use-charts");
  if (!stamp) {
    box.hidden = true;
    return;
  }
  const [{ ok, body }, echarts] = await Promise.all([ask(source), import("./vendor/echarts-6.1.0.js")]);
  if (drawn !== wanted) return;
  if (!ok) {
    drawn = "";
    return;
  }
  const wantedPanels = panels(body.samples);
  box.hidden = false;
  for (const { key } of wantedPanels) {
    if (!charts.has(key)) charts.set(key, echarts.init(box.appendChild(element("div", { role: "img" }))));
  }
  for (const [key, chart] of charts) chart.getDom().hidden = !wantedPanels.some((panel) => panel.key === key);
  for (const panel of wantedPanels) {
    const chart = charts.get(panel.key);
    chart.getDom().ariaLabel = `${panel.title}, over time`;
    chart.resize();
    chart.setOption(option(body.samples, panel), true);
  }
}

addEventListener("resize", () => charts.forEach((chart) => chart.resize()));
