// The dashboard's table of runs, with the chosen ones' curves above it.
"use strict";

const PAGE_ROWS = 100;
const MOST_CURVES = 10;
const STATUSES = ["running", "finished", "stopped", "interrupted", "failed", "died", "unreadable", "pending"];
const NUMBER_COLUMNS = { left: "time left", val: "validation", test: "test", labels: "labels", sent: "bytes sent", model: "model", time: "time" };

const statusPill = (status) => el(`span.status.${status}`, {}, status);

function progressBar(row) {
  if (row.done === undefined) return null;
  const bar = el(`span.${row.status}`);
  bar.style.width = `${100 * row.done}%`;
  return el("span.progress", {}, el("span.bar", {}, bar), `${row.epochs}/${row.planned_epochs}`);
}

class RunsPage {
  constructor() {
    Object.assign(this, { rows: [], status: null, words: [], sort: null, limit: PAGE_ROWS, metric: null });
    // By key, each run's place in the palette. Until the reader chooses, the first rows are shown.
    this.chosen = null;
    const search = el("input.search", {
      type: "search",
      placeholder: "Filter by name, setting or id",
      ariaLabel: "Filter",
      oninput: () => this.change({ words: search.value.toLowerCase().split(/\s+/) }),
    });
    for (const part of ["chips", "tools", "chart", "key", "table"]) this[part] = el(`.${part}`);
    this.node = el(
      ".stack",
      {},
      card("Curves", this.tools, this.chart, this.key),
      el("section.card", {}, el(".card-head", {}, this.chips, search), this.table),
    );
  }

  async update(listing) {
    this.rows = listing.rows;
    this.drawTable();
    await this.drawChart();
  }

  change(state) {
    Object.assign(this, state);
    this.drawTable();
    this.drawChart().catch(showTrouble);
  }

  visibleRows() {
    const text = (row) => `${row.name} ${row.label} seed=${row.seed} ${row.id} ${row.status}`.toLowerCase();
    const rows = this.rows.filter(
      (row) => (!this.status || row.status === this.status) && this.words.every((word) => text(row).includes(word)),
    );
    const by = (column, direction) => (a, b) => {
      const [first, second] = [a, b].map((row) => (column === "status" ? STATUSES.indexOf(row.status) : (row.values?.[column] ?? row[column])));
      if (first == null || second == null) return (first == null) - (second == null);
      return direction * (typeof first === "string" ? first.localeCompare(second, "en", { numeric: true }) : first - second);
    };
    return this.sort ? rows.sort(by(...this.sort)) : rows.sort((a, b) => by("status", 1)(a, b) || by("val", -1)(a, b));
  }

  places() {
    const first = () => this.visibleRows().filter((row) => row.epochs).slice(0, 6);
    return this.chosen ?? new Map(first().map((row, place) => [row.key, place]));
  }

  toggle(key) {
    const chosen = new Map(this.places());
    const free = [...Array(MOST_CURVES).keys()].find((place) => ![...chosen.values()].includes(place));
    if (!chosen.delete(key)) chosen.set(key, free);
    this.change({ chosen });
  }

  drawTable() {
    const rows = this.visibleRows();
    const places = this.places();
    const counts = STATUSES.map((status) => [status, this.rows.filter((row) => row.status === status).length]);
    if (!isNews(this.table, [rows.slice(0, this.limit), counts, [...places], this.sort, this.status, rows.length])) return;
    const chip = ([status, count]) =>
      el("button.chip", { ariaPressed: status === this.status, onclick: () => this.change({ status }) }, status ?? "all", el("b", {}, count));
    fill(this.chips, [[null, this.rows.length], ...counts.filter(([status, count]) => count || status === this.status)].map(chip));
    const labels = new Set(this.rows.filter((row) => row.epochs).map((row) => row.values.labels));
    this.numbers = Object.fromEntries(Object.entries(NUMBER_COLUMNS).filter(([column]) => column !== "labels" || labels.size > 1));
    const body = rows.slice(0, this.limit).map((row) => this.rowView(row, places));
    const more = () => this.change({ limit: this.limit + PAGE_ROWS });
    fill(
      this.table,
      el(".scroll", {}, el("table.runs", {}, el("thead", {}, this.headView()), el("tbody", {}, body))),
      rows.length > this.limit && el("button.more", { onclick: more }, `Show more (${rows.length - this.limit} left)`),
      !rows.length && el("p.empty", {}, this.rows.length ? "No run fits the filter." : "No runs yet. They appear here as they start."),
    );
  }

  headView() {
    const columns = { label: "run", seed: "seed", status: "status", done: "epochs", ...this.numbers };
    const header = ([column, text]) => {
      const direction = this.sort?.[0] === column ? this.sort[1] : 0;
      const onclick = () => this.change({ sort: [column, -direction || (["val", "test"].includes(column) ? -1 : 1)] });
      const ariaSort = ["descending", "none", "ascending"][direction + 1];
      return el(`th${column in NUMBER_COLUMNS ? ".number" : ""}`, { ariaSort }, el("button", { onclick }, text));
    };
    return el("tr", {}, el("th"), Object.entries(columns).map(header));
  }

  rowView(row, places) {
    const checked = places.has(row.key);
    const disabled = !row.epochs || (!checked && places.size >= MOST_CURVES);
    const box = el("input", { type: "checkbox", checked, disabled, ariaLabel: "Show its curve", onchange: () => this.toggle(row.key) });
    const name = row.key ? el("a", { href: `#run/${encodeURIComponent(row.key)}` }, row.label) : row.label;
    const trouble = row.error ?? row.warnings?.[0];
    return el(
      "tr",
      {},
      el("td.tick", {}, box),
      el("td.name", {}, name, el("span.id", {}, row.id.slice(0, 6)), trouble && el(".trouble", { title: trouble }, trouble)),
      el("td", {}, row.seed),
      el("td", {}, statusPill(row.status)),
      el("td", {}, progressBar(row)),
      Object.keys(this.numbers).map((column) => el("td.number", {}, row.texts?.[column])),
    );
  }

  async drawChart() {
    const places = this.places();
    const rows = this.rows.filter((row) => places.has(row.key)).sort((a, b) => places.get(a.key) - places.get(b.key));
    const metric = this.metric ?? rows[0]?.metric ?? "val/top1";
    const request = (this.request = ask("curves", [["metric", metric], ...rows.map((row) => ["key", row.key])]));
    const [found] = await Promise.all([request, plotlyLoaded()]);
    if (request !== this.request || !this.node.isConnected) return;
    const options = [...new Set([metric, ...found.metrics])].sort().map((name) => [name, name]);
    if (isNews(this.tools, [options, metric])) fill(this.tools, menu("Metric", options, metric, (metric) => this.change({ metric })));
    const curves = rows.filter((row) => found.curves[row.key]).map((row) => ({
      ...found.curves[row.key],
      label: `${row.label} · seed ${row.seed}`,
      colour: found.colours[places.get(row.key)],
    }));
    if (!isNews(this.chart, [curves, metric])) return;
    drawCurves(this.chart, metric, curves);
    fill(this.key, curves.length ? legend(curves) : el("p.note", {}, "Tick runs below to overlay their curves."));
  }
}
