// A search of `bitmill minimize`: its ladder, as it is narrowed on validation and then confirmed on test.

const TOLERANCES_SHOWN = 3; // A setting that loses more is drawn at the edge, since it would flatten the others.
const STAGES = { screening: "Screen each setting", search: "Narrow on validation", confirmation: "Confirm on test", end: "Conclude" };

function stageList({ status, stage }) {
  const names = Object.keys(STAGES).filter((name) => name !== "screening" || name === stage);
  const now = status === "finished" ? names.length : names.indexOf(stage);
  const item = (name, at) => el("li", { "aria-current": at === now ? "step" : null, "data-kind": at < now ? "done" : null }, STAGES[name]);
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

function searchView(search, isLive) {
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
    { key: "result", title: "result", cell: (row) => pill(row.state) },
  ];
  const files = Object.entries(search.files).filter(([kind]) => kind !== "figure");
  return [
    conclusionCard([search.conclusion], [stageList(search), files.map(([kind, file]) => el(".file", {}, kind === "model" ? "Model " : "Settings ", el("code", {}, file)))]),
    alerts("warning", search.remarks),
    card(
      `Lowest ${titleOf(cost)} within ${counted(within, "point")}`,
      null,
      dataTable("ladder.", columns, rows, (row) => ({ key: row.name, "data-kind": row.state })),
      notes([`A ring is the difference on validation, and a dot that on test, with a line to its bound. The dashed line is the tolerance, −${within}.`, ...search.notes]),
    ),
  ];
}
