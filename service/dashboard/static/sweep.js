// A sweep's page: loads its trials whenever they have changed, and shows the chosen view.

import * as address from "./address.js";
import "./changes.js";
import { base } from "./charts.js";
import { ask, byId } from "./dom.js";
import { selected, Trials } from "./table.js";
import { TrainingChart } from "./training.js";
import { trainingGroups } from "./training_groups.js";
import { compare, views } from "./views.js";

const tabs = [...document.querySelectorAll("[data-view]")];
const training = new TrainingChart(byId("training"), { seeds: "mean", regroup: () => draw() });
const offers = (view) => tabs.some((tab) => tab.dataset.view === view);
// Until a trial is complete, only training can be shown. Whoever opens the page then watches to the end.
const opensOnTraining = offers("learning") && byId("heading").dataset.complete === "0";
const usualView = () => (opensOnTraining && !("ended" in byId("heading").dataset) ? "learning" : tabs[0].dataset.view);
const view = () => (offers(address.get("view")) ? address.get("view") : usualView());
let data, trials, chart;
let filters = JSON.stringify(address.withPrefix("f."));
let latest = 0;
let loading = false;
let restsUntil = 0;

function context() {
  const goal = data.columns.find(({ key }) => key === data.goal);
  const parameters = data.columns.filter(({ kind, shown }) => kind === "parameter" && shown);
  return { data, trials, goal, parameters, rows: trials.rows(), redraw: draw };
}

async function draw() {
  const name = view();
  for (const tab of tabs) tab.ariaPressed = tab.dataset.view === name;
  byId("curves-view").hidden = name !== "curves";
  byId("training").hidden = name !== "learning";
  byId("training").classList.toggle("pinned", selected().length > 0);
  byId("view").hidden = !Object.hasOwn(views, name);
  const mine = ++latest;
  if (name === "curves" || !trials) return;
  if (name === "learning") return training.show(trainingGroups(context()));
  const { above = [], below = [], option, label, drawn, width, height } = await views[name](context());
  // The library is large, so only a view with a chart loads it.
  const echarts = option && (await import("./vendor/echarts-6.1.0.js"));
  if (mine !== latest) return;
  const focused = [...byId("above").querySelectorAll("select")].indexOf(document.activeElement);
  byId("above").replaceChildren(...above);
  byId("above").querySelectorAll("select")[focused]?.focus();
  byId("below").replaceChildren(...below);
  const box = byId("chart");
  box.parentElement.hidden = !option;
  if (!option) return;
  Object.assign(box.style, { minWidth: `${width ?? 0}px`, height: height ? `${height}px` : "" });
  chart ??= echarts.init(box);
  chart.off("axisareaselected");
  chart.off("click");
  chart.resize();
  chart.setOption({ ...base, ...option }, true);
  chart.on("click", ({ data: point }) => point?.number >= 0 && location.assign(`${location.pathname}/trials/${point.number}`));
  drawn?.(chart);
  box.ariaLabel = label;
}

function changed(what) {
  const filtering = JSON.stringify(address.withPrefix("f."));
  if (!trials || (what === "filter" && filtering === filters)) return;
  filters = filtering;
  if (what === "selection") compare(context());
  if (what === "selection" && address.all("trial").length && offers("learning")) address.set("view", "learning");
  draw();
  if (what === "selection") showOverlay();
}

// The chart stays pinned above the table, so that more trials can be ticked while it is in view.
function showOverlay() {
  const box = byId("training");
  const isPinned = !box.hidden && getComputedStyle(box).position === "sticky";
  const above = box.querySelector(".plot").offsetTop + 4;
  box.style.top = `${-above}px`;
  document.documentElement.style.scrollPaddingTop = isPinned ? `${box.offsetHeight - above + 8}px` : "";
  if (box.hidden || !selected().length || !document.activeElement.matches("#table [type=checkbox]")) return;
  (isPinned ? document.activeElement : box).scrollIntoView({ block: "nearest" });
}

async function show(fresh) {
  const stamp = data?.stamp;
  data = fresh;
  if (trials) await trials.update(data);
  else {
    const made = new Trials(data, changed);
    await made.ready;
    trials = made;
  }
  // A menu that is open would close, and most views change only when a trial ends.
  const isLive = !byId("training").hidden || (view() === "scatter" && !byId("above").contains(document.activeElement));
  if (stamp !== data.stamp) compare(context());
  if (stamp !== data.stamp || isLive) await draw();
}

async function load() {
  if (loading || performance.now() < restsUntil || data?.revision === Number(byId("heading").dataset.revision)) return;
  loading = true;
  const began = performance.now();
  try {
    const { ok, body } = await ask(`${location.pathname}/table`);
    if (ok) await show(body);
  } finally {
    // A large sweep rests for longer, so that watching it takes little from its training.
    restsUntil = performance.now() + 3 * (performance.now() - began);
    loading = false;
  }
}

for (const tab of tabs) {
  tab.onclick = () => {
    address.set("view", tab.dataset.view);
    draw();
  };
}
new ResizeObserver(showOverlay).observe(byId("training"));
// Someone who has begun to work with the chart keeps it when the sweep ends.
byId("training").addEventListener("change", () => address.set("view", "learning"));
addEventListener("resize", () => chart?.resize());
document.addEventListener("refreshed", load);
draw();
load();
