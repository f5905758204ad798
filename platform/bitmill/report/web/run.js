// The dashboard's page of one run.

const pairList = (pairs) => el("dl", {}, pairs.map(([name, value]) => el("", { key: name }, el("dt", {}, name), el("dd", {}, value))));
const facts = (...items) => el("p.facts", {}, asNodes(items).map((item) => el("span", {}, item)));

function continuation(run) {
  if (run.is_eliminated) return "Early stopping ended it. To train it to the end anyway:";
  if (run.status === "failed") return "Once the cause is mended, this tries it again:";
  return `${run.status === "died" ? "Its process died. " : ""}To continue it from its last checkpoint:`;
}

function runHeading(run) {
  const tile = (title, value) => value && el(".tile", { key: title.split(",")[0] }, el("span", {}, title), el("b", {}, value));
  return [
    el(
      ".heading",
      {},
      el("a.parent", { href: linkTo(run.study) }, run.study_name),
      el(".title", {}, el("h1", {}, run.label), pill(statusOf(run)), epochsBar(run)),
      facts(run.seed !== undefined && `seed ${run.seed}`, run.machine, run.path),
    ),
    alerts("error", [run.error]),
    run.command && commandBox(continuation(run), run.command),
    alerts("warning", run.warnings ?? []),
    alerts("notice", run.notices ?? []),
    run.texts &&
      el(
        ".tiles",
        {},
        tile(`${run.metric}, at epoch ${run.best_epoch}`, run.texts.val),
        ["test", ...Object.keys(COSTS), "left"].map((column) => tile(NUMBER_COLUMNS[column], run.texts[column])),
        run.measured.map((cost) => tile(cost.title, cost.text)),
      ),
    run.source && el("p", { key: "source" }, run.source),
    (run.labels || run.measured?.length > 0) && facts(run.labels, run.measured.map((cost) => cost.notes)),
  ];
}

function runCurves(run) {
  const metrics = [run.metric, address.get("curve") || "train/loss"];
  const answers = metrics.map((metric, place) => server.ask("curves", { key: run.key, place }, { metric }).data);
  const drawing = (found, place) => {
    const curve = found?.curves[run.key];
    return curve?.x.length > 0 && curvesChart(`${place}.`, found.metric, [{ ...curve, label: run.label, colour: found.colours[place] }]);
  };
  const options = [...new Set([metrics[1], ...(answers[0]?.metrics ?? [])])].sort().map((name) => [name, name]);
  return [
    card("Curves", menu("Second metric", options, metrics[1], (curve) => address.set({ curve })), el(".charts", {}, answers.map(drawing))),
    run.traffic && card("Validation against bytes so far", null, trafficChart("", run.traffic), legend(run.traffic.lines)),
  ];
}

function runView(run) {
  const schedule = run.layers?.length ? el("ul.lines", {}, run.layers.map((line) => el("li", {}, line))) : note("All layers are float throughout.");
  const log = run.log && card(`The end of ${run.log.name}`, null, el("pre", { tabindex: 0 }, run.log.text));
  const needsLog = ["failed", "died"].includes(run.status);
  return [
    runHeading(run),
    needsLog && log,
    run.epochs > 0 && runCurves(run),
    run.pictures && pictureCards(run.pictures),
    run.settings &&
      el(
        ".columns",
        {},
        card("Settings", null, el(".twice", {}, pairList(run.settings))),
        el(".stack", {}, run.bytes.length > 0 && card("Bytes", null, pairList(run.bytes)), card("Layer schedule", null, schedule)),
      ),
    !needsLog && log,
  ];
}
