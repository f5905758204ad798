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

function baselineMenu(section, usual) {
  const variants = section.variants.map((name) => [name, `${name}, at each of its points`]);
  const rows = section.groups.map((group) => [group.id, group.label]);
  const options = new Map([["", usual], ...variants, ...rows]);
  const chosen = address.get("baseline");
  if (!options.has(chosen)) options.set(chosen, chosen);
  // Among several studies, the choice reaches beyond this table. A study's own page has its own baseline.
  return menu(section.study ? "Compare all studies with" : "Baseline", [...options], chosen, (baseline) => address.set({ baseline, ...(!baseline && { within: "" }) }));
}

function comparisonTools(usualBaseline) {
  const choose = (name) => (value) => address.set({ [name]: value });
  const tools = (section) => {
    const within = address.get("within");
    const tolerances = [...new Set(["0.25", "0.5", "1", "2", "5", within])].filter(Boolean).map((each) => [each, counted(Number(each), "point")]);
    return [
      baselineMenu(section, usualBaseline),
      menu("Rank by", section.rankings.map((name) => [name, titleOf(name)]), section.ranked_by, (metric) => address.set({ metric, within: metric === "val/loss" ? "" : within })),
      section.takes_within && menu("Within", [["", "no tolerance"], ...tolerances], within, choose("within")),
    ];
  };
  const costMenu = ({ costs, cost }) => costs.length > 1 && menu("Cost", costs.map((name) => [name, titleOf(name)]), cost, choose("cost"));
  return { tools, costMenu };
}

function askComparison(subject) {
  const choices = ["baseline", "metric", "within", "cost"].map((name) => [name, address.get(name)]);
  return server.ask("comparison", subject, choices);
}

function resultsView(answer, usualBaseline) {
  const reset = () => address.set({ baseline: "", metric: "", within: "" });
  if (answer.problem) return [alerts("error", [answer.problem]), el("button.quiet", { onclick: reset }, "Back to the default comparison")];
  if (!answer.data) return el("p.empty", {}, "Comparing…");
  const isEmpty = !answer.data.sections.length && !answer.data.searches.length;
  return el(
    ".stack",
    { "aria-busy": answer.isOutdated },
    comparisonView(answer.data, comparisonTools(usualBaseline)),
    isEmpty && el("p.empty", {}, "There are no runs to compare yet."),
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
  const results = () =>
    search ? searchView(search, true) : resultsView(askComparison({ study: study.key }), study.baseline ? `${study.baseline} (the sweep's)` : "none");
  const isUnfinished = study.kind !== "runs" && !["running", "finished"].includes(study.status);
  return [
    el(".heading", {}, el(".title", {}, el("h1", {}, study.name), pill(study.status), studyBar(study)), studyFacts(study), trainingNow(rows)),
    study.command
      ? commandBox("To continue it, repeat its command in the folder where it was started:", study.command)
      : alerts("notice", [isUnfinished && "To continue it, repeat the command or the call that started it."]),
    el(".tabs", {}, tab("", "Results"), tab("runs", "Runs")),
    showsRuns ? runsView(listing) : results(),
  ];
}
