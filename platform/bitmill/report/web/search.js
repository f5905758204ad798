// A search of `bitmill minimize`: its ladder or its files, as they are tried on validation and then on test.

const TOLERANCES_SHOWN = 3; // A setting that loses more is drawn at the edge, since it would flatten the others.
const STAGES = { screening: "Screen each setting", search: "Narrow on validation", confirmation: "Confirm on test", end: "Conclude" };
const FILE_STAGES = { search: "Train and round", measuring: "Measure the files", end: "Test" };

function stageList({ status, stage, front }) {
  const titles = front ? FILE_STAGES : STAGES;
  const names = Object.keys(titles).filter((name) => name !== "screening" || name === stage);
  const now = status === "finished" ? names.length : names.indexOf(stage);
  const item = (name, at) => el("li", { "aria-current": at === now ? "step" : null, "data-kind": at < now ? "done" : null }, titles[name]);
  return status !== "finished" && el("ol.stages", {}, names.map(item));
}

function differenceStrip(row, within, [lowest, highest]) {
  const share = (points) => (100 * (Math.min(highest, Math.max(lowest, points)) - lowest)) / (highest - lowest);
  const mark = (kind, points) => el(`span.${kind}`, { style: `left: ${share(points)}%`, "data-kind": points < lowest ? "beyond" : null });
  const { validation, test } = row;
  return el(
    "span.strip",
    { "data-kind": test && (test.confirmed ? "confirmed" : "not shown") },
    mark("zero", 0),
    mark("tolerance", -within),
    validation && mark("validation", validation.difference),
    test && [el("span.reach", { style: `left: ${share(test.bound)}%; right: ${100 - share(test.difference)}%` }), mark("test", test.difference)],
  );
}

function ladderCard(search, isLive) {
  const { rows, within, cost } = search;
  const dearest = extent(rows.map((row) => row.cost ?? 0))[1] || 1;
  const [low, high] = extent([-1.25 * within, within / 4, ...rows.flatMap((row) => [row.validation?.difference ?? 0, row.test?.difference ?? 0, row.test?.bound ?? 0])]);
  const range = [Math.max(low, -TOLERANCES_SHOWN * within), high];
  const number = (key, value, title = key) => ({ key, title, kind: "number", value, cell: (row) => row.texts[key] });
  const name = (row) => [el("span.label", { title: row.changes }, row.name), below(isLive && runLinks(row.runs))];
  const columns = [
    { key: "setting", title: "setting", kind: "name", value: (row) => row.name, cell: name },
    { ...number(cost, (row) => row.cost, titleOf(cost)), cell: (row) => el("span.amount", {}, row.texts[cost], bar((row.cost ?? 0) / dearest, row.state)) },
    number("saving", (row) => row.saving),
    number("validation", (row) => row.validation?.difference),
    number("test", (row) => row.test?.difference),
    number("bound", (row) => row.test?.bound),
    { key: "strip", title: "against the baseline", kind: "drawing", cell: (row) => differenceStrip(row, within, range) },
    { key: "result", title: "result", cell: (row) => pill(row.result, row.result === row.state ? row.state : "not shown") },
  ];
  return card(
    `Lowest ${titleOf(cost)} within ${counted(within, "point")}`,
    null,
    basisList(search.basis),
    dataTable("ladder.", columns, rows, (row) => ({ key: row.name, "data-kind": row.state })),
    notes([`A ring is the difference on validation, and a dot that on test, with a line to its bound. The dashed line is the tolerance, −${within}.`, ...search.notes]),
  );
}

function fileCard({ name, rows, front, basis, notes: sentences }, isLive) {
  const label = ({ name, changes, runs: [run] }) => el("span.label", { title: changes }, isLive && run ? el("a", { href: linkTo(`run/${run[1]}`) }, name) : name);
  const number = (title) => ({ key: title, title, kind: "number", value: (row) => row.values[title], cell: (row) => row.texts[title] });
  const columns = [
    { key: "file", title: "file", kind: "name", value: (row) => row.name, cell: label },
    ...Object.keys(rows[0].texts).map(number),
    { key: "result", title: "result", cell: (row) => row.result && pill(row.result, row.state) },
  ];
  const table = dataTable("ladder.", columns, rows, (row) => ({ key: row.name, "data-kind": row.state }));
  return card(`The ${front.goal}`, null, basisList(basis), front.panels.length > 0 && el(".front", {}, frontView(name, front)), el(".compact", {}, table), notes(sentences));
}

function searchView(search, isLive) {
  const file = ([title, name]) => el("span", { key: title }, `${title} `, el("code", {}, name));
  const files = search.files.length > 0 && el(".file.files", {}, search.files.map(file), el("span", {}, "in ", el("code", {}, search.folder)));
  return [conclusionCard([search.conclusion], [stageList(search), files]), alerts("warning", search.remarks), (search.front ? fileCard : ladderCard)(search, isLive)];
}
