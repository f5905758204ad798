// The files of a search: accuracy against each cost, on validation and apart from that on test.

const FRONT_MARKERS = {
  ring: { symbol: "circle-open", size: 9, line: { width: 2 }, glyph: "○" },
  dot: { symbol: "circle", size: 10, glyph: "●" },
  cross: { symbol: "x", size: 11, glyph: "✖" },
  square: { symbol: "square", size: 10, glyph: "■" },
  star: { symbol: "star", size: 18, glyph: "★" },
  below: { symbol: "triangle-down", size: 11, glyph: "▼" },
};
const LABEL_SIDES = { above: { yanchor: "bottom", yshift: 10 }, left: { xanchor: "right", xshift: -3, yanchor: "bottom", yshift: 6 }, right: { xanchor: "left", xshift: 8, yanchor: "bottom" } };
const NOT_SHOWN = "#dc4a26";

// What a limit or the tolerance rules out is shaded.
function frontShapes({ level, limit, tolerance, x_range, y_range }) {
  const across = (y0, y1 = y0) => ({ xref: "paper", x0: 0, x1: 1, y0, y1, layer: "between" });
  const upright = (x0, x1 = x0) => ({ yref: "paper", y0: 0, y1: 1, x0, x1, layer: "between" });
  const shade = (place, colour) => ({ ...place, type: "rect", fillcolor: `${colour}1f`, line: { width: 0 } });
  const rule = (place, color, dash) => ({ ...place, type: "line", line: { color, dash, width: dash ? 1.4 : 1 } });
  return [
    rule({ ...across(level.at), xref: "x", x0: level.start, x1: x_range[1] }, NEUTRAL),
    limit && [shade(upright(limit.at, x_range[1]), NEUTRAL), rule(upright(limit.at), NEUTRAL, "dash")],
    tolerance && [shade(across(y_range[0], tolerance.at), NOT_SHOWN), rule(across(tolerance.at), NOT_SHOWN, "dash")],
  ].flat().filter(Boolean);
}

// On a logarithmic axis, Plotly places a text by its exponent.
function frontTexts({ marks, limit, tolerance, x_range }) {
  const labels = marks.filter((mark) => mark.label).map(({ x, y, label, symbol, side }) => ({
    x: Math.log10(x),
    y,
    text: plain(label).replace("\n", "<br>"),
    font: { weight: symbol === "star" ? 700 : 400 },
    ...LABEL_SIDES[side],
  }));
  const isLeft = limit && limit.at ** 2 < x_range[0] * x_range[1];
  return [
    ...labels,
    limit && { text: limit.text, x: Math.log10(limit.at), xanchor: isLeft ? "left" : "right", xshift: isLeft ? 3 : -3, yref: "paper", y: 0, yanchor: "bottom" },
    tolerance && { text: tolerance.text, xref: "paper", x: 1, xanchor: "right", y: tolerance.at, yanchor: "bottom" },
  ].filter(Boolean).map((each) => ({ ...each, showarrow: false }));
}

function frontChart(key, data) {
  const lines = data.lines.map(({ points, colour, is_dotted }) => ({
    x: points.map(([x]) => x),
    y: points.map(([, y]) => y),
    mode: "lines",
    line: { color: colour, width: 2, dash: is_dotted ? "dot" : "solid" },
    hoverinfo: "skip",
  }));
  const marks = data.marks.map(({ name, x, y, text, symbol, colour, reach }) => ({
    x: [x],
    y: [y],
    text: [`${plain(name)}<br>${text}`],
    hovertemplate: "%{text}<extra></extra>",
    mode: "markers",
    marker: { ...FRONT_MARKERS[symbol], color: colour },
    ...(reach && { error_y: { array: [reach[1] - y], arrayminus: [y - reach[0]], color: colour, thickness: 2, width: 4 } }),
  }));
  const format = data.unit === "B" ? formatBytes : (value) => `${formatNumber(value)} ${data.unit}`.trim();
  const costs = { title: data.x_title, type: "log", range: data.x_range.map(Math.log10), format };
  const isOnScale = (value) => value <= (data.most ?? Infinity) && value >= (data.least ?? -Infinity);
  const scores = { title: data.y_title, range: data.y_range, format: (value) => (isOnScale(value) ? formatNumber(value) : "") };
  return chart(`${key}.${data.split}.${data.cost}`, [...lines, ...marks], costs, scores, { shapes: frontShapes(data), annotations: frontTexts(data) });
}

function frontView(key, { panels, legend }) {
  const panel = (charts) => el(".panel", { key: charts[0].split }, el("h3", {}, charts[0].title), el(".charts", {}, charts.map((each) => frontChart(key, each))));
  const entry = ({ symbol, colour, label }) => el("span", {}, el("span.glyph", { style: `color: ${colour}` }, FRONT_MARKERS[symbol].glyph), label);
  return [el(panels[0].length > 1 ? ".stack" : ".pair", {}, panels.map(panel)), el(".legend", {}, legend.map(entry))];
}
