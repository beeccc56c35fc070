// The table of trials. Tabulator takes strings as markup, so every title and cell is an element.

import * as address from "./address.js";
import { csvOf, save } from "./csv.js";
import { byId, element, shown } from "./dom.js";
import { parseFilter } from "./filters.js";
import { TabulatorFull } from "./vendor/tabulator-6.7.1.js";

const isShown = (column) => address.all("show").includes(column.key) || (column.shown && !address.all("hide").includes(column.key));
const typedFilter = (key) => address.get(`f.${key}`);
export const selected = () => address.all("trial").map(Number);

const body = () => document.querySelector(".tabulator-table");
const nameOf = (control) => control.ariaLabel ?? control.textContent;
const hasSelectedText = () => !getSelection().isCollapsed && body().contains(getSelection().anchorNode);

// As in the finding, an interval's half width keeps one digit, or two if it begins with a 1.
function rounded(value, half) {
  if (!(half >= 1e-5 && half < 1e6)) return shown(value);
  return value.toFixed(Math.max(0, -Math.floor(Math.log10(half / 2))));
}

function cell(column, row) {
  const value = row[column.key];
  if (column.key === "number") return element("a", { href: `${location.pathname}/trials/${value}` }, `trial ${value}`);
  if (column.key === "state") return element("span", { className: `badge ${value}` }, value);
  const half = row[`±${column.key}`];
  const margin = half ? [element("span", { className: "quiet" }, ` ± ${rounded(half, half)}`)] : [];
  const className = column.kind === "metric" && row.state !== "complete" ? "unfinished" : "";
  return element("span", { className, title: String(value ?? "") }, value === null || value === undefined ? "–" : rounded(value, half), ...margin);
}

// Numbers come before text, and an empty cell comes last either way.
function order(a, b, _rowA, _rowB, _column, direction) {
  const [noA, noB] = [a, b].map((value) => value === null || value === undefined);
  if (noA || noB) return (noA - noB) * (direction === "asc" ? 1 : -1);
  if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
  return typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true });
}

function definition(column, filterOf) {
  return {
    field: column.key,
    title: "",
    titleFormatter: () => element("span", { title: column.title }, column.title),
    formatter: (one) => cell(column, one.getData()),
    hozAlign: column.numeric && column.key !== "number" ? "right" : "left",
    visible: isShown(column),
    sorter: order,
    maxInitialWidth: 220,
    minWidth: column.kind === "metric" ? 112 : 60,
    headerFilter: "input",
    headerFilterPlaceholder: column.numeric ? "a..b" : "text",
    headerFilterParams: { elementAttributes: { "aria-label": `Filter by ${column.title}` } },
    headerFilterFunc: (text, value, row) => filterOf(column.key, text).keeps(value, typeof value === "number" ? rounded(value, row[`±${column.key}`]) : value),
  };
}

function noteShown({ key, shown: usually }, wanted) {
  for (const [list, isListed] of [["show", wanted && !usually], ["hide", !wanted && usually]]) {
    address.set(list, ...address.all(list).filter((one) => one !== key), isListed ? key : "");
  }
}

function addRemark(row) {
  const { remark, verdict } = row.getData();
  row.getElement().querySelector(".remark")?.remove();
  row.getElement().classList.toggle("tied", verdict === "may be best");
  if (remark) row.getElement().append(element("div", { className: "remark quiet", role: "gridcell" }, remark));
}

export class Trials {
  // `changed` is told "filter" or "selection".
  constructor(data, changed) {
    this.changed = changed;
    this.remember(data);
    this.table = new TabulatorFull("#table", {
      data: data.rows,
      index: "number",
      nestedFieldSeparator: false,
      columns: this.definitions(),
      maxHeight: "34rem",
      layout: "fitDataFill",
      columnHeaderSortMulti: false,
      initialSort: this.sorting(),
      initialHeaderFilter: this.filters(),
      rowFormatter: addRemark,
    });
    this.ready = new Promise((built) => this.table.on("tableBuilt", built)).then(() => this.listen());
  }

  remember({ columns, rows }) {
    this.columns = columns;
    this.allRows = rows;
    this.parsed = new Map();
    this.known = new Map(rows.map((row) => [row.number, JSON.stringify(row)]));
  }

  column = (key) => this.columns.find((column) => column.key === key);
  has = (key) => Boolean(this.column(key));
  filters = () => address.withPrefix("f.").filter(([key]) => this.has(key)).map(([field, value]) => ({ field, value }));
  rows = () => this.table.getData("active");

  // Read once for all rows.
  filterOf = (key, text) => {
    if (this.parsed.get(key)?.text !== text) {
      const values = () => this.allRows.map((row) => row[key]);
      this.parsed.set(key, { text, ...parseFilter(text, { numeric: this.column(key)?.numeric, values }) });
    }
    return this.parsed.get(key);
  };

  sorting() {
    const column = this.has(address.get("sort")) ? address.get("sort") : "rank";
    return [{ column, dir: address.get("order") === "desc" ? "desc" : "asc" }];
  }

  definitions() {
    // A link may filter or sort by a column that is hidden otherwise, and nothing may do that unseen.
    for (const column of this.columns) if (typedFilter(column.key) || address.get("sort") === column.key) noteShown(column, true);
    const box = (one) => {
      const { number } = one.getData();
      const onchange = ({ target }) => this.select([...selected().filter((n) => n !== number), ...(target.checked ? [number] : [])]);
      return element("input", { type: "checkbox", ariaLabel: `Select trial ${number}`, checked: selected().includes(number), onchange });
    };
    const title = () => element("span", { className: "unseen" }, "Selected");
    const choices = this.columns.filter((column) => column.key !== "number").map((column) => {
      const onchange = ({ target }) => this.show(column, target.checked);
      return element("label", {}, element("input", { type: "checkbox", name: column.key, checked: isShown(column), onchange }), ` ${column.title}`);
    });
    byId("columns").replaceChildren(...choices);
    return [{ title: "", titleFormatter: title, formatter: box, headerSort: false, width: 40, minWidth: 40 }, ...this.columns.map((column) => definition(column, this.filterOf))];
  }

  listen() {
    this.table.on("dataSorted", ([{ field, dir } = {}]) => {
      address.set("sort", field === "rank" ? "" : (field ?? ""));
      address.set("order", dir === "desc" ? dir : "");
    });
    this.table.on("dataFiltered", (_, rows) => {
      const now = new Map(this.table.getHeaderFilters().map(({ field, value }) => [field, value]));
      for (const { key } of this.columns) address.set(`f.${key}`, now.get(key) ?? "");
      // What was typed just before its column was hidden arrives late.
      for (const column of this.columns) if (now.has(column.key) && !isShown(column)) setTimeout(() => this.filter(column.key, ""));
      this.count(rows.length);
      setTimeout(() => this.changed("filter"));
    });
    this.count(this.table.getDataCount("active"));
    for (const title of document.querySelectorAll(".tabulator-sortable .tabulator-col-title")) title.tabIndex = 0;
    // The box that scrolls takes the focus, so it must be the group of rows, and not lie around it.
    byId("table").removeAttribute("aria-owns");
    document.querySelector(".tabulator-tableholder").role = "rowgroup";
    body().role = "presentation";
    document.addEventListener("selectionchange", () => this.waiting && !hasSelectedText() && this.catchUp());
    byId("table").addEventListener("keydown", ({ key, target }) => key === "Enter" && target.matches(".tabulator-col-title") && target.click());
    byId("csv").onclick = () => save(`${location.pathname.split("/").at(-1)}-trials.csv`, csvOf(this.columns.filter(isShown), this.rows()));
    byId("csv").disabled = false;
    byId("clear").onclick = () => {
      this.table.clearHeaderFilter();
      this.select([]);
      for (const box of document.querySelectorAll("#table [type=checkbox]")) box.checked = false;
      for (const row of this.table.getRows("visible")) row.reformat();
    };
  }

  count(passing) {
    const all = this.known.size;
    byId("count").textContent = `${passing < all ? `${passing} of ` : ""}${all} trial${all === 1 ? "" : "s"}`;
    this.explainFilters();
  }

  explainFilters() {
    const lines = this.columns.flatMap(({ key, title }) => {
      const { problem } = this.filterOf(key, typedFilter(key));
      this.table.getColumn(key).getElement().querySelector("input")?.setAttribute("aria-invalid", Boolean(problem));
      return problem ? [`The filter on ${title} is not applied: ${problem}.`] : [];
    });
    const box = byId("filter-problems");
    if (box.textContent !== lines.join("")) box.replaceChildren(...lines.map((line) => element("p", { className: "note error" }, line)));
  }

  select(numbers) {
    address.set("trial", ...numbers);
    this.changed("selection");
  }

  show(column, wanted) {
    const { key } = column;
    if (!wanted) this.filter(key, "");
    if (!wanted && address.get("sort") === key) this.table.setSort("rank", "asc");
    noteShown(column, wanted);
    for (const box of byId("columns").querySelectorAll("input")) if (box.name === key) box.checked = wanted;
    this.table[wanted ? "showColumn" : "hideColumn"](key);
  }

  filter(key, text) {
    if (text && !isShown(this.column(key))) this.show(this.column(key), true);
    if (typedFilter(key) !== text) this.table.setHeaderFilterValue(key, text);
  }

  async update(data) {
    const rows = data.rows.filter((row) => this.known.get(row.number) !== JSON.stringify(row));
    const shape = (columns) => JSON.stringify(columns.map(({ key, numeric, shown: usual }) => [key, numeric, usual]));
    const [reshaped, filters] = [shape(data.columns) !== shape(this.columns), address.withPrefix("f.")];
    this.remember(data);
    if (reshaped) {
      const sorting = this.sorting();
      this.table.setColumns(this.definitions());
      for (const [key, text] of filters) if (this.has(key)) this.table.setHeaderFilterValue(key, text);
      this.table.setSort(sorting);
    }
    if (!rows.length) return;
    this.waiting = data.rows;
    // Sorting and filtering again would take away the text that someone has selected, so that waits.
    if (hasSelectedText() && rows.length < 500) await this.table.updateOrAddData(rows);
    else await this.catchUp();
  }

  async catchUp() {
    const [rows, label] = [this.waiting, body().contains(document.activeElement) && nameOf(document.activeElement)];
    this.waiting = null;
    await this.table.replaceData(rows);
    if (label) [...body().querySelectorAll("a, input")].find((one) => nameOf(one) === label)?.focus({ preventScroll: true });
    this.count(this.table.getDataCount("active"));
  }
}
