// The table of trials. Tabulator takes strings as markup, so every title and cell is an element.

import * as address from "./address.js";
import { byId, element, shown } from "./dom.js";
import { passes } from "./filters.js";
import { TabulatorFull } from "./vendor/tabulator-6.7.1.js";

const isShown = (column) => address.all("show").includes(column.key) || (column.shown && !address.all("hide").includes(column.key));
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

function definition(column) {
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
    headerFilterFunc: passes,
  };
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
    this.known = new Map(rows.map((row) => [row.number, JSON.stringify(row)]));
  }

  has = (key) => this.columns.some((column) => column.key === key);
  filters = () => address.withPrefix("f.").filter(([key]) => this.has(key)).map(([field, value]) => ({ field, value }));
  rows = () => this.table.getData("active");

  sorting() {
    const column = this.has(address.get("sort")) ? address.get("sort") : "rank";
    return [{ column, dir: address.get("order") === "desc" ? "desc" : "asc" }];
  }

  definitions() {
    const box = (one) => {
      const { number } = one.getData();
      const onchange = ({ target }) => this.select([...selected().filter((n) => n !== number), ...(target.checked ? [number] : [])]);
      return element("input", { type: "checkbox", ariaLabel: `Select trial ${number}`, checked: selected().includes(number), onchange });
    };
    const title = () => element("span", { className: "unseen" }, "Selected");
    const choices = this.columns.filter((column) => column.key !== "number").map((column) => {
      const onchange = ({ target }) => this.show(column, target.checked);
      return element("label", {}, element("input", { type: "checkbox", checked: isShown(column), onchange }), ` ${column.title}`);
    });
    byId("columns").replaceChildren(...choices);
    return [{ title: "", titleFormatter: title, formatter: box, headerSort: false, width: 40, minWidth: 40 }, ...this.columns.map(definition)];
  }

  listen() {
    this.table.on("dataSorted", ([{ field, dir } = {}]) => {
      address.set("sort", field === "rank" ? "" : (field ?? ""));
      address.set("order", dir === "desc" ? dir : "");
    });
    this.table.on("dataFiltered", (_, rows) => {
      const now = new Map(this.table.getHeaderFilters().map(({ field, value }) => [field, value]));
      for (const { key } of this.columns) address.set(`f.${key}`, now.get(key) ?? "");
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
  }

  select(numbers) {
    address.set("trial", ...numbers);
    this.changed("selection");
  }

  show({ key, shown: usually }, wanted) {
    const list = usually ? "hide" : "show";
    address.set(list, ...address.all(list).filter((one) => one !== key), wanted === usually ? "" : key);
    this.table[wanted ? "showColumn" : "hideColumn"](key);
  }

  filter(key, text) {
    if (address.get(`f.${key}`) !== text) this.table.setHeaderFilterValue(key, text);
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
