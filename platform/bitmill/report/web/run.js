// The dashboard's page of one run.

const pairList = (pairs) => el("dl", {}, pairs.map(([name, value]) => el("", { key: name }, el("dt", {}, name), el("dd", {}, value))));
const lineList = (lines) => el("ul.lines", {}, lines.map((line) => el("li", {}, line)));
const facts = (...items) => el("p.facts", {}, asNodes(items).map((item) => el("span", {}, item)));

function runTiles(run) {
  const tile = ({ title, text, lines = [] }) => text && el(".tile", { key: title }, el("span", {}, title), el("b", {}, text), lines.map((line) => el("small", {}, line)));
  const costs = [...Object.keys(COSTS), "left"].map((column) => ({ title: NUMBER_COLUMNS[column], text: run.texts[column] }));
  const tiles = asNodes([...run.scores, ...costs, ...run.measured].map(tile));
  return tiles.length > 0 && el(".tiles", {}, tiles);
}

function runHeading(run) {
  return [
    el(
      ".heading",
      {},
      el("a.parent", { href: linkTo(run.study) }, run.study_name),
      el(".title", {}, el("h1", {}, run.label), pill(statusOf(run)), epochsBar(run)),
      facts(run.seed !== undefined && `seed ${run.seed}`, run.machine, run.path),
    ),
    alerts("error", [run.error]),
    run.command ? commandBox(run.advice, run.command) : alerts("notice", [run.advice]),
    alerts("warning", run.warnings ?? []),
  ];
}

function runResults(run) {
  return [
    runTiles(run),
    alerts("warning", run.doubts),
    alerts("notice", run.notices),
    run.source && el("p", { key: "source" }, run.source),
    (run.labels || run.measured.length > 0) && facts(run.labels, run.measured.map((cost) => cost.notes)),
    run.left_out.length > 0 && card("Images left out", null, lineList(run.left_out)),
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
  const schedule = run.layers?.length ? lineList(run.layers) : note("All layers are float throughout.");
  const log = run.log && card(`The end of ${run.log.name}`, null, el("pre", { tabindex: 0 }, run.log.text));
  const needsLog = ["failed", "died"].includes(run.status);
  return [
    runHeading(run),
    needsLog && log,
    run.scores && runResults(run),
    run.epochs > 0 && run.has_epochs && runCurves(run),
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
