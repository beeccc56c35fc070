// The live chart of training, with its controls. Every choice lives in the page's address.

import * as address from "./address.js";
import { COLOURS } from "./charts.js";
import { ask, element, shown } from "./dom.js";
import { AXES, optionOf, unitOf } from "./training_option.js";

const SMOOTHING = ["0", "0.6", "0.9", "0.99", "0.999"];
const [LIVE_MS, IDLE_MS] = [1000, 10000];
const sweepPath = () => location.pathname.split("/").slice(0, 4).join("/");
const count = (number, thing) => `${number.toLocaleString("en")} ${thing}${number === 1 ? "" : "s"}`;

function edgeOf(key) {
  const value = parseFloat(address.get(key));
  return Number.isFinite(value) ? value : null;
}

// It is rebuilt only when its choices change, since that would close it while it is open.
function fill(menu, choices, value) {
  if (menu.dataset.choices !== JSON.stringify(choices)) {
    menu.dataset.choices = JSON.stringify(choices);
    menu.replaceChildren(...choices.map(([key, title, disabled]) => element("option", { value: key, disabled }, title)));
  }
  if (menu.value !== value) menu.value = value;
}

export class TrainingChart {
  menus = {};
  edges = {};
  colours = new Map();
  latest = 0;

  // `seeds` is "each" or "mean", until the reader chooses. `regroup` is told of a new "Group by".
  constructor(box, { seeds, regroup }) {
    Object.assign(this, { box, usualSeeds: seeds });
    const menu = (key, label, changed = () => this.load()) => {
      const onchange = ({ target }) => (address.set(key, target.value), changed());
      return element("label", {}, label, (this.menus[key] = element("select", { ariaLabel: label, onchange })));
    };
    const edge = (key, label) => {
      const onchange = ({ target }) => (address.set(key, target.value && target.valueAsNumber * this.unit), this.load());
      return element("label", {}, label, (this.edges[key] = element("input", { type: "number", step: "any", onchange })));
    };
    this.reset = element("button", { onclick: () => this.zoom("", "") }, "Reset zoom");
    this.controls = element("div", { className: "controls", hidden: true },
      menu("metric", "Metric"), menu("by", "X axis", () => this.zoom("", "")), menu("scale", "Y scale", () => this.draw()), menu("smooth", "Smoothing"),
      menu("seeds", "Seeds"), ...(regroup ? [menu("group", "Group by", regroup)] : []), edge("from", "From"), edge("to", "To"), this.reset);
    this.empty = element("p", { className: "empty" }, "Loading…");
    this.plot = element("div", { className: "plot", role: "img", hidden: true });
    this.legend = element("ul", { className: "legend" });
    this.hint = element("p", { className: "hint quiet" });
    box.classList.add("training");
    box.append(this.controls, this.empty, this.plot, this.legend, this.hint);
    // Drawing would end a drag that is under way.
    this.plot.addEventListener("mousedown", () => (this.isDragging = true));
    addEventListener("mouseup", () => setTimeout(() => (this.isDragging = false)));
    new ResizeObserver(() => this.plot.clientWidth && this.chart?.resize()).observe(this.plot);
    document.addEventListener("visibilitychange", () => this.groups && this.load());
    document.addEventListener("refreshed", () => this.isResting && this.isLive() && this.load());
  }

  // Each of the `groups` is a line: {name, numbers}. `groupings` are the choices of "Group by".
  show({ groups, groupings = [], grouping = "", remark = "" }) {
    const isNew = JSON.stringify([groups, remark]) !== JSON.stringify([this.groups, this.remark]);
    Object.assign(this, { groups, grouping, remark });
    if (this.menus.group) fill(this.menus.group, [["", "Trial"], ...groupings], grouping);
    if (isNew || this.isResting) this.load();
  }

  zoom(start, end) {
    address.set("from", start);
    address.set("to", end);
    this.load();
  }

  // A page asks for itself more often while something on it may change.
  isLive = () => Number(document.body.dataset.refresh) < IDLE_MS / 1000;

  choices() {
    const among = (key, allowed, usual) => (allowed.includes(address.get(key)) ? address.get(key) : usual);
    const [start, end] = [edgeOf("from"), edgeOf("to")];
    return {
      // The first loss or goal that is shown stays, though the service's own choice may change.
      metric: address.get("metric") || (!this.answer?.is_stopgap && this.answer?.metric) || null,
      axis: among("by", Object.keys(AXES), null),
      smoothing: among("smooth", SMOOTHING, "0"),
      each_seed: !this.grouping && among("seeds", ["each", "mean"], this.usualSeeds) === "each",
      start,
      end: start === null || end > start ? end : null,
    };
  }

  async load() {
    clearTimeout(this.timer);
    const [mine, began, groups, choices] = [++this.latest, performance.now(), this.groups, this.choices()];
    this.isResting = document.hidden || this.box.hidden;
    if (this.isResting) return;
    const given = Object.entries(choices).filter(([, value]) => value !== null);
    const query = String(new URLSearchParams([...groups.map(({ numbers }) => ["group", numbers]), ...given]));
    const key = JSON.stringify([query, groups, this.remark]);
    try {
      const { ok, body } = await ask(`${sweepPath()}/training?${query}&seen=${key === this.key ? this.answer.stamp : ""}`);
      if (mine !== this.latest) return;
      if (!ok) {
        this.key = null;
        this.empty.textContent = this.hint.textContent = "The curves could not be loaded. Trying again…";
        this.hint.hidden = !this.empty.hidden;
      } else if (body && !this.isDragging) {
        Object.assign(this, { key, answer: { ...body, groups, choices } });
        await this.draw();
      }
    } finally {
      if (mine === this.latest) {
        // A large chart rests for longer, so that watching it takes little from the training.
        this.timer = setTimeout(() => this.load(), Math.max(this.isLive() ? LIVE_MS : IDLE_MS, 2 * (performance.now() - began)));
        this.isResting = !this.isLive();
      }
    }
  }

  // A line keeps its colour while others come and go.
  named({ lines, groups, choices }) {
    const named = lines.map((line) => {
      const { name, numbers } = groups[line.group];
      if (choices.each_seed) return { ...line, name: this.menus.group ? `${name}, ${line.run}` : line.run };
      return { ...line, name, link: !this.grouping && this.menus.group && `${sweepPath()}/trials/${numbers[0]}` };
    });
    for (const name of this.colours.keys()) if (!named.some((line) => line.name === name)) this.colours.delete(name);
    for (const [k, { name }] of named.entries()) {
      const free = COLOURS.find((colour) => ![...this.colours.values()].includes(colour));
      if (!this.colours.has(name)) this.colours.set(name, free ?? COLOURS[k % COLOURS.length]);
    }
    return named.map((line) => ({ ...line, color: this.colours.get(line.name) }));
  }

  async draw() {
    // The library is large, so it loads only once there is something to draw.
    const echarts = this.answer.lines.length && (await import("./vendor/echarts-6.1.0.js"));
    const { metrics, metric, axis, groups, choices, why_empty: whyEmpty } = this.answer;
    const lines = this.named(this.answer);
    this.plot.hidden = this.legend.hidden = this.hint.hidden = !lines.length;
    this.controls.hidden = !lines.length && !this.grouping; // A grouping that is too large can be undone.
    Object.assign(this.empty, { hidden: lines.length > 0, textContent: whyEmpty ?? "" });
    if (!lines.length || !echarts) return;
    const isAsked = (choices.axis ?? axis) === axis;
    const view = { axis, title: new Map(metrics).get(metric), log: address.get("scale") === "log", smoothed: choices.smoothing !== "0", start: isAsked ? choices.start : null, end: isAsked ? choices.end : null };
    [this.unit] = unitOf(axis, lines);
    this.drawControls(view);
    this.drawLegend(lines);
    this.hint.textContent = [this.remark, ...this.remarks(lines, view)].filter(Boolean).join(" ");
    if (!this.chart) {
      this.chart = echarts.init(this.plot);
      this.chart.on("brushEnd", ({ areas: [area] }) => area && this.dragged(area.coordRange));
    }
    this.chart.setOption(optionOf(lines, view), { replaceMerge: ["series", "xAxis", "yAxis"] });
    // On a touch screen a drag must scroll the page.
    if (matchMedia("(pointer: fine)").matches) this.chart.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption: { brushType: "lineX" } });
    this.plot.ariaLabel = `Learning curves of ${metric} by ${axis} for ${groups.map(({ name }) => name).join(", ")}`;
  }

  dragged([start, end]) {
    const places = Math.max(this.answer.axis === "step" ? 0 : 2 - Math.floor(Math.log10(end - start)), 0);
    this.isDragging = false;
    this.chart.dispatchAction({ type: "brush", areas: [] });
    address.set("by", this.answer.axis);
    if (end > start) this.zoom(...[start, end].map((edge) => Number(edge.toFixed(places)) * this.unit));
  }

  drawControls({ axis, log, start, end }) {
    const { metrics, metric, axes, choices } = this.answer;
    fill(this.menus.metric, metrics, metric);
    fill(this.menus.by, Object.entries(AXES).map(([key, title]) => [key, title, !axes.includes(key)]), axis);
    fill(this.menus.scale, [["", "Linear"], ["log", "Log"]], log ? "log" : "");
    fill(this.menus.smooth, SMOOTHING.map((weight) => [weight, weight === "0" ? "None" : weight]), choices.smoothing);
    fill(this.menus.seeds, [["mean", "Mean"], ["each", "Each"]], choices.each_seed ? "each" : "mean");
    this.menus.seeds.disabled = Boolean(this.grouping);
    for (const [input, edge] of [[this.edges.from, start], [this.edges.to, end]]) {
      if (input !== document.activeElement) input.value = edge === null ? "" : shown(edge / this.unit, 6);
    }
    this.reset.hidden = !address.get("from") && !address.get("to");
  }

  drawLegend(lines) {
    const entries = lines.map(({ name, color, link, trials, runs }) => [name, color, link, this.grouping ? count(trials, "trial") : runs > 1 ? count(runs, "run") : ""]);
    if (this.legend.dataset.entries === JSON.stringify(entries)) return;
    this.legend.dataset.entries = JSON.stringify(entries);
    this.legend.replaceChildren(...entries.map(([name, color, link, size]) => {
      const swatch = element("i");
      swatch.style.color = color;
      return element("li", {}, swatch, link ? element("a", { href: link }, name) : name, element("span", { className: "quiet" }, size && ` (${size})`));
    }));
  }

  remarks(lines, { axis, log, smoothed }) {
    const { metric, groups, choices } = this.answer;
    const missing = groups.filter((_, k) => !lines.some(({ group }) => group === k)).map(({ name }) => name);
    return [
      choices.metric && choices.metric !== metric && `No value of ${choices.metric} is known here.`,
      choices.axis && choices.axis !== axis && `No ${choices.axis} is known for ${metric}, so it is drawn by ${axis}.`,
      missing.length && `Nothing to draw for ${missing.join(", ")}.`,
      lines.some(({ runs }) => runs > 1) && "Lines are means, and bands the range of the runs.",
      lines.some(({ points, runs }) => points.some((point) => point[4] < runs)) && "A line is dashed where only some of its runs have values.",
      smoothed && "What is faint is not smoothed.",
      log && lines.some(({ points }) => points.some((point) => point[2] <= 0)) && "A log scale leaves out values of 0 or less.",
    ];
  }
}
