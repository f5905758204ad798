// The comparison of groups: all of the report, and one tab of the dashboard.
"use strict";

let plottedSplit = "val";

function groupTable(table, groups) {
  const cell = (tag, text, column) => el(`${tag}${table.is_numeric[column] ? ".number" : ""}`, {}, text);
  const content = (text, column, row) => {
    const header = table.headers[column];
    if (header === "setting") return el("span.label", {}, swatch(groups[row].colour), text);
    const kind = text.startsWith("no worse") ? "within" : text.split(/\W/)[0];
    if (header.endsWith("verdict") && text) return el(`span.verdict.${kind}`, {}, text);
    const [mean, margin] = table.is_numeric[column] ? text.split(" ± ") : [text];
    return [mean, margin && el("span.margin", {}, ` ± ${margin}`)];
  };
  const rows = table.rows.map((cells, row) =>
    el("tr", {}, cells.map((text, column) => cell("td", content(text, column, row), column))),
  );
  const head = el("thead", {}, el("tr", {}, table.headers.map((text, column) => cell("th", text, column))));
  return el(".scroll", {}, el("table", {}, head, el("tbody", {}, rows)));
}

function sectionView(section, onBaseline, chosen) {
  const curves = Object.entries(section.curves).map(([metric, lines]) => [el(".chart"), metric, lines]);
  const tradeoffs = section.tradeoffs.filter((chart) => chart.points.length).map((chart) => [el(".chart"), chart]);
  const traffic = section.traffic.map((chart) => [el(".chart"), chart]);
  const labels = Object.keys(section.labels?.metrics ?? {}).map((split) => [el(".chart"), section.labels, split]);
  const senders = new Map(section.traffic.flatMap((chart) => chart.lines).map((line) => [line.label, line]));
  const drawTradeoffs = () =>
    tradeoffs.forEach(([node, chart]) => drawTradeoff(node, chart, plottedSplit, section.metrics[plottedSplit]));
  const splits = menu("Show", [["val", "validation"], ["test", "test"]], plottedSplit, (split) => {
    plottedSplit = split;
    drawTradeoffs();
  });
  const variants = section.variants.map((name) => [name, `${name}, at each of its points`]);
  const choices = [["", "default"], ...variants, ...section.groups.map((group) => [group.id, group.label])];
  const node = el(
    ".stack",
    {},
    card(
      section.title,
      onBaseline && menu("Baseline", choices, section.baseline ?? chosen, onBaseline),
      groupTable(section.results, section.groups),
      el(".note", {}, section.notes.map((note) => el("div", {}, note))),
      alerts("warning", section.remarks),
    ),
    labels.length > 0 &&
      card(
        "Accuracy against labels",
        null,
        el(".charts", {}, labels.map(([chart]) => chart)),
        legend(section.labels.lines.filter((line) => line.is_named)),
        el("p.note", {}, `A line for each method. ${section.chart_note} Rings mark the Pareto front, which validation chooses. Hollow points are unfinished.`),
      ),
    tradeoffs.length > 0 &&
      card(
        "Accuracy against cost",
        splits,
        el(".charts", {}, tradeoffs.map(([chart]) => chart)),
        legend(curves[0][2]),
        el("p.note", {}, `${section.chart_note} Rings mark the Pareto front, which validation chooses. Hollow points are not eligible.`),
      ),
    traffic.length > 0 &&
      card(
        "Validation against bytes so far",
        null,
        el(".charts", {}, traffic.map(([chart]) => chart)),
        legend([...senders.values()]),
        el("p.note", {}, "A line for each seed of the leading groups. Dotted lines are of unfinished runs."),
      ),
    card(
      "Learning curves",
      null,
      el(".charts", {}, curves.map(([chart]) => chart)),
      legend(curves[0][2]),
      el("p.note", {}, "The leading groups' means, with 95% bands over seeds only. Dotted lines are of unfinished groups."),
    ),
    section.settings.rows.length > 0 && card("Settings that differ", null, groupTable(section.settings, section.groups)),
  );
  const draw = () => {
    curves.forEach((each) => drawCurves(...each));
    labels.forEach((each) => drawLabels(...each));
    traffic.forEach((each) => drawTraffic(...each));
    drawTradeoffs();
  };
  return { node, draw };
}

function showComparison(root, data, onBaseline, chosen) {
  const views = data.sections.map((section) => sectionView(section, onBaseline, chosen));
  forgetCharts(root);
  const apart = views.length > 1 && "These runs are scored on different images or in different ways, so each kind has its own table.";
  fill(root, alerts("notice", [apart]), alerts("warning", data.unreadable), views.map((view) => view.node));
  if (!views.length) root.append(el("p.empty", {}, "There are no runs to compare yet."));
  views.forEach((view) => view.draw());
}
