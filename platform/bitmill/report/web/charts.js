// The charts of scores: against epochs, costs, labels and bytes so far.

const MOST_BANDS = 3; // More would hide each other.
const formatNumber = (value) => Number(value.toPrecision(4)).toLocaleString("en", { maximumFractionDigits: 20 });
const formatScore = (metric, value) => (isInBytes(metric) ? formatBytes(value) : formatNumber(value));
const withBars = (points, split) => points.flatMap(({ [split]: [mean, margin] }) => [mean - margin, mean + margin]);

function lineTrace({ x, y, colour, is_whole }, hover, width) {
  return {
    x,
    y,
    text: x.map((each, at) => hover(each, y[at])),
    hovertemplate: "%{text}<extra></extra>",
    mode: x.length > 1 ? "lines" : "markers",
    line: { color: colour, width, dash: is_whole === false ? "dot" : "solid" },
    marker: { color: colour },
  };
}

function curvesChart(key, metric, curves) {
  const bands = curves.slice(0, MOST_BANDS).filter((curve) => curve.margin && !curve.has_diverged).map(({ x, y, margin, colour }) => ({
    x: [...x, ...[...x].reverse()],
    y: [...y.map((value, at) => value + margin[at]), ...y.map((value, at) => value - margin[at]).reverse()],
    mode: "none",
    fill: "toself",
    fillcolor: `${colour}1c`,
    hoverinfo: "skip",
  }));
  const lines = curves.map((curve) => lineTrace(curve, (x, y) => `${plain(curve.label)}<br>epoch ${x}: ${formatScore(metric, y)}`, 2));
  // The wide intervals of early epochs would flatten the rest, and so would a loss that has diverged.
  const values = curves.filter((curve) => !curve.has_diverged).flatMap((curve) => curve.y);
  const epochs = { title: "Epoch", ...(curves.every((curve) => curve.x.length <= 12) && { dtick: 1 }) };
  return chart(`${key}${metric}`, [...bands, ...lines], epochs, scoreAxis(metric, values));
}

function divergenceNote(curves) {
  const labels = curves.filter((curve) => curve.has_diverged).map((curve) => curve.label);
  return labels.length > 0 && note(`Too high for the chart: the loss of ${labels.join("; ")}.`);
}

const positions = (points, x, split) => ({ x: points.map((each) => each[x]), y: points.map((each) => each[split][0]) });

function dotTrace(points, x, split, colour, isSolid, hover) {
  return {
    ...positions(points, x, split),
    text: points.map(hover),
    hovertemplate: "%{text}<extra></extra>",
    mode: "markers",
    cliponaxis: false,
    marker: { color: colour, size: 9, symbol: points.map((point) => (isSolid(point) ? "circle" : "circle-open")) },
    error_y: { array: points.map((point) => point[split][1]), color: `${colour}88`, thickness: 1.2, width: 0 },
  };
}

const RINGS = { marker: { symbol: "circle-open", size: 17, color: NEUTRAL }, cliponaxis: false, hoverinfo: "skip" };

function tradeoffChart(key, data, split, metric) {
  const points = data.points.filter((point) => point[split]);
  const front = data.front.map((place) => data.points[place]).filter((point) => point[split]);
  const format = data.unit === "B" ? formatBytes : (value) => `${formatNumber(value)} ${data.unit}`.trim();
  const hover = (point) => `${plain(point.label)}<br>${formatNumber(point[split][0])} for ${format(point.cost)}`;
  const dots = [...new Set(points.map((point) => point.colour))].reverse().map((colour) =>
    dotTrace(points.filter((point) => point.colour === colour), "cost", split, colour, (point) => point.counts, hover),
  );
  const steps = { ...positions(front, "cost", split), ...RINGS, mode: "lines+markers", line: { shape: "hv", color: NEUTRAL, width: 1.3, dash: "dot" } };
  const costs = amountAxis(data.title, data.points.map((point) => point.cost), data.is_log, format);
  return chart(`${key}${split}.${data.cost}`, [steps, ...dots], costs, scoreAxis(metric, withBars(points, split)));
}

function labelsChart(key, data, split) {
  const traces = [...data.lines].reverse().flatMap(({ label, colour, points }) => {
    const some = points.filter((point) => point[split]);
    const hover = (point) => `${plain(label)}<br>${formatNumber(point[split][0])} with ${counted(Math.round(point.labels), "label")}`;
    const line = { ...positions(some.filter((point) => point.is_whole), "labels", split), mode: "lines", line: { color: colour, width: 2 }, hoverinfo: "skip" };
    return [line, dotTrace(some, "labels", split, colour, (point) => point.is_whole, hover)];
  });
  const points = data.lines.flatMap((line) => line.points).filter((point) => point[split]);
  const rings = { ...positions(points.filter((point) => point.is_on_front), "labels", split), ...RINGS, mode: "markers" };
  const labels = amountAxis("Labels", points.map((point) => point.labels), true, formatNumber);
  return chart(`${key}${split}.labels`, [rings, ...traces], labels, scoreAxis(data.metrics[split], withBars(points, split)));
}

function trafficChart(key, data) {
  const name = (line) => plain(line.seed === undefined ? line.label : `${line.label}, seed ${line.seed}`);
  const lines = data.lines.map((line) => lineTrace(line, (x, y) => `${name(line)}<br>${formatNumber(y)} after ${formatBytes(x)}`, 1.6));
  const shapes = data.targets.map((level) => ({
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: level,
    y1: level,
    line: { color: NEUTRAL, width: 1.3, dash: "dash" },
    label: { text: "target", textposition: "start", yanchor: "top", font: { size: 11 } },
  }));
  const bytes = amountAxis(data.title, data.lines.flatMap((line) => line.x), data.is_log, formatBytes);
  const scores = scoreAxis(data.metric, [...data.lines.flatMap((line) => line.y), ...data.targets]);
  return chart(`${key}${data.title}`, lines, bytes, scores, { shapes });
}
