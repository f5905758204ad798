// The dashboard's table of runs, with the chosen ones' curves above it.

const MOST_CURVES = 10;
const CURVES_BY_DEFAULT = 5;
const MOST_SETTING_COLUMNS = 4;
const LONGEST_UNBROKEN_TEXT = 15;
// What needs the reader comes first.
const STATUSES = ["running", "failed", "died", "unreadable", "interrupted", "finished", "stopped", "stopped early", "pending", "not started", "skipped"];
const NUMBER_COLUMNS = { left: "time left", val: "validation", test: "test", ...Object.fromEntries(Object.keys(COSTS).map((name) => [name, titleOf(name)])) };

// What a filter may call a column, beside its key.
const FILTER_NAMES = Object.entries(NUMBER_COLUMNS).map(([key, title]) => [key, title.split(",")[0].replaceAll(" ", "_")]);

const statusOf = (row) => (row.is_eliminated ? "stopped early" : row.status);
const studyName = (key, folder) => key.replace(/^\w+\//, "").replace(/^\.$/, () => folder.split("/").pop());

function epochsBar(row) {
  return row.done !== undefined && (row.has_epochs || row.status !== "finished") && el("span.progress", {}, bar(row.done, row.status), `${row.epochs}/${row.planned_epochs}`);
}

// A short text stays on one line, and a long one takes no more than three.
function textCell(value) {
  return value !== undefined && el("span.value", { title: value, "data-long": String(value).length > LONGEST_UNBROKEN_TEXT ? "" : null }, String(value));
}

class RunTable {
  constructor(listing) {
    this.listing = listing;
    const count = (status) => listing.rows.filter((row) => statusOf(row) === status).length;
    this.counts = STATUSES.map((status) => [status, count(status)]);
    const order = (row) => STATUSES.indexOf(statusOf(row));
    this.rows = [...listing.rows].sort((a, b) => order(a) - order(b) || (b.values?.val ?? -1) - (a.values?.val ?? -1));
    const settings = Object.values(listing.settings).flatMap((each) => [each.shared, ...Object.values(each.own)]);
    const keys = new Set();
    for (const each of settings) for (const key in each) keys.add(key);
    this.keys = [...keys].sort();
    const values = (key) => new Set(settings.filter((each) => key in each).map((each) => each[key]));
    this.differingKeys = this.keys.filter((key) => values(key).size > 1);
  }

  settingsOf(row) {
    const { shared, own } = this.listing.settings[row.study];
    return [own[row.group] ?? {}, row.status === "unreadable" ? {} : shared];
  }

  // A word without a key is not looked for in numbers, where any digits would be found.
  fieldsOf = (row, term) => {
    const texts = { name: row.name, run: row.label, id: row.id, status: statusOf(row) };
    if (!term.key) return [...this.settingsOf(row), texts];
    const figures = FILTER_NAMES.flatMap(([key, title]) => [key, title].map((name) => [name, row.values?.[key]]));
    const study = studyName(row.study, this.listing.folder);
    return [...this.settingsOf(row), { ...texts, study, seed: row.seed, ...Object.fromEntries(figures) }];
  };

  fitting() {
    const status = address.get("status");
    const rows = filtered(this.rows, address.get("filter"), this.fieldsOf);
    return rows.filter((row) => (status ? statusOf(row) === status : row.status !== "skipped"));
  }

  usualKeys() {
    const studies = Object.values(this.listing.settings);
    return studies.length === 1 ? studies[0].columns.slice(0, MOST_SETTING_COLUMNS) : [];
  }

  filteredKeys() {
    const named = resolvedTerms(this.rows, address.get("filter"), this.fieldsOf).flatMap((term) => term.keys ?? []);
    return this.keys.filter((key) => named.includes(key));
  }

  // The swept keys that the reader has not hidden, and those that they have added or filter by.
  settingKeys() {
    const usual = this.usualKeys().filter((key) => !address.choices.getAll("hide").includes(key));
    return [...new Set([...usual, ...address.choices.getAll("column"), ...this.filteredKeys()])];
  }

  columns(tickCell) {
    const name = (row) => {
      const trouble = row.error ?? row.warnings?.[0];
      const label = row.key ? el("a", { href: linkTo(`run/${row.key}`) }, row.label) : row.label;
      return [label, " ", el("span.id", {}, row.id.slice(0, 6)), trouble && el(".trouble", { title: trouble }, trouble)];
    };
    const study = (row) => el("a", { href: linkTo(row.study) }, textCell(studyName(row.study, this.listing.folder)));
    const setting = (key) => {
      const value = (row) => this.settingsOf(row).find((each) => key in each)?.[key];
      return { key: `setting.${key}`, title: key.replaceAll(".", ".\u200b"), kind: "text", value, cell: (row) => textCell(value(row)) };
    };
    const valuesOf = (key) => new Set(this.rows.map((row) => row.values?.[key]).filter((each) => each != null));
    // A search's test scores belong to its ladder.
    const isWorthShowing = (key) => valuesOf(key).size > (COSTS[key]?.column === "if it differs") && !(key === "test" && this.listing.search);
    const text = (key) => (row) => (key === "test" && row.is_one_split && row.texts.test ? el("span.margin", {}, "same images") : row.texts?.[key]);
    const number = ([key, title]) =>
      ({ key, title, kind: "number", startsHigh: key === "val" || key === "test", value: (row) => row.values?.[key], cell: text(key) });
    return [
      { key: "tick", title: "curve", kind: "tick", cell: tickCell },
      { key: "label", title: "run", kind: "name", value: (row) => row.label, cell: name },
      Object.keys(this.listing.settings).length > 1 && { key: "study", title: "study", kind: "text", value: (row) => row.study, cell: study },
      ...this.settingKeys().map(setting),
      { key: "seed", title: "seed", value: (row) => row.seed },
      { key: "status", title: "status", value: (row) => STATUSES.indexOf(statusOf(row)), cell: (row) => pill(statusOf(row)) },
      { key: "done", title: "epochs", value: (row) => row.done, cell: epochsBar },
      ...Object.entries(NUMBER_COLUMNS).filter(([key]) => isWorthShowing(key)).map(number),
    ].filter(Boolean);
  }

  tools() {
    const chosen = address.get("status");
    const chip = ([status, count]) =>
      el("button.chip", { key: status, "aria-pressed": status === chosen, onclick: () => address.set({ status }) }, status || "all", el("b", {}, count.toLocaleString("en")));
    return el(
      ".card-head",
      {},
      el(".chips", {}, [["", this.rows.filter((row) => row.status !== "skipped").length], ...this.counts.filter(([status, count]) => count || status === chosen)].map(chip)),
      el(".tools", {}, filterBox("filter"), columnChooser.button()),
    );
  }
}

// By key, each ticked run's place in the palette. The address has them as `place:key`.
function tickedRuns() {
  const found = address.choices.getAll("tick").map((each) => each.match(/^(\d):(.*)$/s));
  return new Map(found.filter(Boolean).slice(0, MOST_CURVES).map(([, place, key]) => [key, Number(place)]));
}

function toggleRun(ticked, key) {
  const free = [...Array(MOST_CURVES).keys()].find((place) => ![...ticked.values()].includes(place));
  if (!ticked.delete(key)) ticked.set(key, free);
  address.set({ tick: [...ticked].map(([each, place]) => `${place}:${each}`) });
}

function curvesCard(rows, places, found, isTicked) {
  const curves = rows.filter((row) => found?.curves[row.key]).map((row) => ({
    ...found.curves[row.key],
    label: `${row.label} · seed ${row.seed}`,
    colour: found.colours[places.get(row.key)],
  }));
  const metrics = found && [...new Set([found.metric, ...found.metrics])].sort().map((name) => [name, name]);
  return card(
    "Curves",
    [
      el("button.quiet", { disabled: !isTicked, onclick: () => address.set({ tick: "" }) }, "Clear ticks"),
      found && menu("Metric", metrics, address.get("curve") || found.metric, (curve) => address.set({ curve })),
    ],
    curves.some((curve) => curve.x.length) ? curvesChart("runs.", found.metric, curves) : el("p.blank", {}, found && "There is no curve to show."),
    legend(curves),
    divergenceNote(curves),
    note(isTicked ? `You can tick up to ${MOST_CURVES} runs.` : "These are the table's first runs. Tick some to choose your own."),
  );
}

const runTables = new WeakMap();

function runsView(listing) {
  if (!runTables.has(listing)) runTables.set(listing, new RunTable(listing));
  const table = runTables.get(listing);
  const started = new Map(table.rows.filter((row) => row.epochs).map((row) => [row.key, row]));
  const ticked = new Map([...tickedRuns()].filter(([key]) => started.has(key)));
  const tickCell = (row) => {
    const checked = ticked.has(row.key);
    const disabled = !row.epochs || (!checked && ticked.size >= MOST_CURVES);
    const label = `Show the curve of ${row.label}, seed ${row.seed}`;
    const box = el("input", { type: "checkbox", checked, disabled, "aria-label": label, onchange: () => toggleRun(ticked, row.key) });
    return [box, swatch(found?.colours[places.get(row.key)])];
  };
  const [rows, columns] = [table.fitting(), table.columns(tickCell)];
  const first = () => sortedRows("", columns, rows).filter((row) => row.epochs).slice(0, CURVES_BY_DEFAULT);
  const places = ticked.size ? ticked : new Map(first().map((row, place) => [row.key, place]));
  const shown = [...places.keys()].map((key) => started.get(key));
  const query = [["metric", address.get("curve") || (shown[0]?.metric ?? "")], ...shown.map((row) => ["key", row.key])];
  const found = shown.length ? server.ask("curves", { of: address.path }, query).data : { metric: "", metrics: [], curves: {}, colours: [] };
  return [
    started.size > 0 && curvesCard(shown, places, found, ticked.size > 0),
    el(
      "section.card.runs",
      { "aria-label": "Runs" },
      table.tools(),
      columnChooser.panel(table),
      rows.length ? dataTable("", columns, rows, (row) => ({ key: `${row.study}/${row.id}` })) : noneFitting("run", table.rows, address.get("filter"), table.fieldsOf),
    ),
  ];
}
