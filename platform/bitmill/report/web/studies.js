// The dashboard's front page, and the page of one sweep or search.

const KIND_NAMES = { sweep: "sweep", search: "minimize", runs: "single runs" };
const MOST_TRAINING_SHOWN = 8;

function timeText(iso) {
  const time = new Date(iso);
  return !Number.isNaN(time.getTime()) && time.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

function studyFacts(study) {
  const isOpen = study.kind === "search" && study.status !== "finished";
  const others = STATUSES.filter((status) => study.counts[status] && (status !== "finished" || study.counts[status] < study.ended));
  const ended = study.status === "running" ? null : timeText(study.updated);
  return facts(
    KIND_NAMES[study.kind],
    study.ended < study.total ? `${study.ended.toLocaleString("en")} of ${isOpen ? "about " : ""}${counted(study.total, "run")} ended` : counted(study.total, "run"),
    others.map((status) => `${study.counts[status].toLocaleString("en")} ${status}`).join(", "),
    study.left && el("b.left", {}, `${study.left} left`),
    study.in_all && `about ${study.in_all} in all`,
    study.baseline && `baseline: ${study.baseline}`,
    ended && `${study.status === "finished" ? "ended" : "last active"} ${ended}`,
  );
}

const studyBar = (study) => study.status !== "finished" && bar(study.done, study.status);

function emptyView(folder) {
  const quoted = /^[\w./-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", "'\\''")}'`;
  return el(
    "section.card.welcome",
    {},
    el("h1", {}, "No runs yet"),
    el("p", {}, "They appear here as they start."),
    commandBox("To compare three ways to compress gradients, in about a minute:", `bitmill sweep quickstart --out ${quoted}`),
    commandBox("To find how small a model can be:", `bitmill minimize minimize-digits --out ${quoted}`),
  );
}

function studiesView({ studies, unreadable, folder }) {
  if (!studies.length) return [alerts("warning", unreadable), emptyView(folder)];
  const conclusions = server.ask("conclusions", {}, studies.map((study) => ["after", study.ended])).data ?? {};
  const order = (a, b) => (b.status === "running") - (a.status === "running") || (a.status !== "running" && b.updated.localeCompare(a.updated));
  const item = (study) =>
    el(
      "section.card.summary",
      { key: study.key },
      el(".title", {}, el("h2", {}, el("a", { href: linkTo(study.key) }, study.name)), pill(study.status), studyBar(study)),
      el("p.finding", {}, conclusions[study.key]),
      studyFacts(study),
    );
  return [el("h1", {}, "Studies"), alerts("warning", unreadable), [...studies].sort(order).map(item)];
}

const choose = (name) => (value) => address.set({ [name]: value });

// Two sweeps may share a setting, which is then offered once.
function baselineMenu(title, usual, sections) {
  const named = (section, text) => [section.study, text].filter(Boolean).join(": ");
  const variants = sections.flatMap((section) => section.variants.map((name) => [name, `${name}, at each of its points`]));
  const rows = sections.flatMap((section) => section.groups.map((group) => [group.id, named(section, group.label)]));
  const chosen = address.get("baseline");
  const options = new Map();
  for (const [value, text] of [["", usual], ...variants, ...rows, [chosen, chosen]]) if (!options.has(value)) options.set(value, text);
  return menu(title, [...options], chosen, choose("baseline"));
}

// Each menu shows what its server's answer was made with, and not what the address asks for.
function claimMenus({ within, costs, cost }) {
  const tolerances = [...new Set([0.25, 0.5, 1, 2, 5, within])].sort((a, b) => a - b);
  const menus = [
    within && menu("Tolerance", tolerances.map((each) => [String(each), counted(each, "point")]), String(within), choose("within")),
    costs.length > 1 && menu("Cost to lower", costs.map((name) => [name, titleOf(name)]), cost, choose("cost")),
  ];
  return menus.some(Boolean) && el(".tools", {}, menus);
}

const rankMenu = (section) => menu("Rank by", section.rankings.map((name) => [name, titleOf(name)]), section.ranked_by, choose("metric"));

function askComparison(subject) {
  const choices = ["baseline", "metric", "within", "cost"].map((name) => [name, address.get(name)]);
  return server.ask("comparison", subject, choices);
}

// Without a `study`, it is of the whole folder, and one baseline is chosen for all tables.
function resultsView(answer, study) {
  const reset = () => address.set({ baseline: "", metric: "", within: "" });
  if (answer.problem) return [alerts("error", [answer.problem]), el("button.quiet", { onclick: reset }, "Back to the default comparison")];
  if (!answer.data) return el("p.empty", {}, "Comparing…");
  const { sections, searches } = answer.data;
  const usual = study?.baseline ? `${study.baseline} (the sweep's)` : "(no baseline)";
  const tableMenus = (section) => [study && baselineMenu("Baseline", usual, sections), rankMenu(section)];
  return el(
    ".stack",
    { "aria-busy": answer.isOutdated },
    !study && el(".title.spread", {}, el("h1", {}, "Compare"), sections.length > 0 && baselineMenu("Compare all studies with", "(each study's own)", sections)),
    comparisonView(answer.data, { claimMenus, tableMenus }),
    !sections.length && !searches.length && el("p.empty", {}, "There are no runs to compare yet."),
  );
}

function trainingNow(rows) {
  const running = rows.filter((row) => row.status === "running").slice(0, MOST_TRAINING_SHOWN);
  const item = (row) =>
    el("li", { key: row.key }, el("a", { href: linkTo(`run/${row.key}`) }, `${row.label} · seed ${row.seed}`), epochsBar(row));
  return running.length > 0 && el("ul.training", { "aria-label": "Training now" }, running.map(item));
}

function studyView(listing) {
  const { study, search, rows } = listing;
  const showsRuns = address.get("tab") === "runs";
  const tab = (name, text) =>
    el("button.tab", { key: name, "aria-pressed": showsRuns === (name === "runs"), onclick: () => address.set({ tab: name }) }, text);
  const results = () => (search ? searchView(search, true) : resultsView(askComparison({ study: study.key }), study));
  return [
    el(".heading", {}, el(".title", {}, el("h1", {}, study.name), pill(study.status), studyBar(study)), studyFacts(study), trainingNow(rows)),
    study.command ? commandBox(study.advice, study.command) : alerts("notice", [study.advice]),
    el(".tabs", {}, tab("", "Results"), tab("runs", "Runs")),
    showsRuns ? runsView(listing) : results(),
  ];
}
