// Drawing with Plotly.
"use strict";

const CHART_CONFIG = { displayModeBar: false, responsive: true, showTips: false };

// Plotly reads some tags and entities in its texts.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function layoutOf(xTitle, yTitle, xaxis = {}, yaxis = {}) {
  const axis = (text) => ({
    title: { text: plain(text), standoff: 8 },
    gridcolor: "#eef1f5",
    zeroline: false,
    ticklabelstandoff: 5,
    automargin: true,
  });
  return {
    margin: { l: 56, r: 16, t: 8, b: 44 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#566074" },
    hoverlabel: { bgcolor: "#fff", font: { color: "#172033" } },
    hovermode: "closest",
    showlegend: false,
    uirevision: yTitle,
    xaxis: { ...axis(xTitle), ...xaxis },
    yaxis: { ...axis(yTitle), ...yaxis },
  };
}

function legend(items) {
  return el(".legend", {}, items.map((item) => el("span", {}, swatch(item.colour), item.label)));
}

function drawCurves(node, metric, curves) {
  const bands = curves.filter((curve) => curve.margin).map(({ x, y, margin, colour }) => ({
    x: [...x, ...[...x].reverse()],
    y: [...y.map((value, at) => value + margin[at]), ...y.map((value, at) => value - margin[at]).reverse()],
    mode: "none",
    fill: "toself",
    fillcolor: `${colour}1c`,
    hoverinfo: "skip",
  }));
  const lines = curves.map(({ x, y, label, colour, is_whole }) => ({
    x,
    y,
    text: x.map(() => plain(label)),
    mode: x.length > 1 ? "lines" : "markers",
    line: { color: colour, width: 2, dash: is_whole === false ? "dot" : "solid" },
    marker: { color: colour },
    hovertemplate: "%{text}<br>epoch %{x}: %{y:.4~g}<extra></extra>",
  }));
  // The wide intervals of early epochs would flatten the rest, so the means set the range.
  const values = curves.flatMap((curve) => curve.y);
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0]));
  const range = bands.length && high > low ? { range: [low - 0.08 * (high - low), high + 0.08 * (high - low)] } : {};
  const isShort = curves.every((curve) => curve.x.length <= 12);
  Plotly.react(node, [...bands, ...lines], layoutOf("Epoch", metric, isShort ? { dtick: 1 } : {}, range), CHART_CONFIG);
}

function drawTradeoff(node, chart, split, metric) {
  const points = chart.points.filter((point) => point[split]);
  const front = chart.front.map((place) => chart.points[place]).filter((point) => point[split]);
  const unit = chart.unit === "B" ? "B" : ` ${chart.unit}`;
  const positions = (some) => ({ x: some.map((each) => each.cost), y: some.map((each) => each[split][0]) });
  const colours = [...new Set(points.map((point) => point.colour))].reverse();
  const dots = colours.map((colour) => {
    const some = points.filter((point) => point.colour === colour);
    return {
      ...positions(some),
      text: some.map((point) => plain(point.label)),
      mode: "markers",
      cliponaxis: false,
      marker: { color: colour, size: 9, symbol: some.map((point) => (point.counts ? "circle" : "circle-open")) },
      error_y: { array: some.map((point) => point[split][1]), color: `${colour}88`, thickness: 1.2, width: 0 },
      hovertemplate: `%{text}<br>%{y:.4~g} for %{x:.3~${unit === " ms" ? "r" : "s"}}${unit}<extra></extra>`,
    };
  });
  const steps = {
    ...positions(front),
    mode: "lines+markers",
    line: { shape: "hv", color: "#8793a6", width: 1.3, dash: "dot" },
    marker: { symbol: "circle-open", size: 17, color: "#8793a6" },
    cliponaxis: false,
    hoverinfo: "skip",
  };
  const costs = points.map((point) => point.cost);
  const isWide = Math.max(...costs) > 80 * Math.min(...costs);
  const scale = chart.is_log ? { type: "log", dtick: isWide ? 1 : "D2" } : { range: [0, 1.12 * Math.max(...costs)], nticks: 5 };
  const xaxis = { ...scale, tickformat: unit === "B" ? "~s" : "~g", ticksuffix: unit, tickangle: 0, minorloglabels: "complete" };
  Plotly.react(node, [steps, ...dots], layoutOf(chart.title, metric, xaxis), CHART_CONFIG);
}

const logAxis = (ticks) => ({ type: "log", tickvals: ticks, tickangle: 0 });

function drawLabels(node, chart, split) {
  const positions = (some) => ({ x: some.map((each) => each.labels), y: some.map((each) => each[split][0]) });
  const traces = [...chart.lines].reverse().flatMap(({ label, colour, points }) => {
    const some = points.filter((point) => point[split]);
    const line = { ...positions(some.filter((point) => point.is_whole)), mode: "lines", line: { color: colour, width: 2 }, hoverinfo: "skip" };
    const dots = {
      ...positions(some),
      text: some.map(() => plain(label)),
      mode: "markers",
      cliponaxis: false,
      marker: { color: colour, size: 8, symbol: some.map((point) => (point.is_whole ? "circle" : "circle-open")) },
      error_y: { array: some.map((point) => point[split][1]), color: `${colour}88`, thickness: 1.2, width: 0 },
      hovertemplate: "%{text}<br>%{y:.4~g} with %{x:,.0f} labels<extra></extra>",
    };
    return [line, dots];
  });
  const rings = {
    ...positions(chart.lines.flatMap((line) => line.points).filter((point) => point.is_on_front && point[split])),
    mode: "markers",
    marker: { symbol: "circle-open", size: 16, color: "#8793a6" },
    cliponaxis: false,
    hoverinfo: "skip",
  };
  Plotly.react(node, [rings, ...traces], layoutOf("Labels", chart.metrics[split], { ...logAxis(chart.ticks), tickformat: ",.0f" }), CHART_CONFIG);
}

function drawTraffic(node, chart) {
  const lines = chart.lines.map(({ x, y, label, seed, colour, is_whole }) => ({
    x,
    y,
    text: x.map(() => plain(`${label}, seed ${seed}`)),
    mode: x.length > 1 ? "lines" : "markers",
    line: { color: colour, width: 1.5, dash: is_whole ? "solid" : "dot" },
    marker: { color: colour },
    hovertemplate: "%{text}<br>%{y:.4~g} after %{x:.3~s}B<extra></extra>",
  }));
  const shapes = chart.targets.map((level) => ({
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: level,
    y1: level,
    line: { color: "#8793a6", width: 1.3, dash: "dash" },
    label: { text: "target", textposition: "start", yanchor: "top", font: { size: 11, color: "#566074" } },
  }));
  const scale = chart.is_log ? { type: "log", dtick: 1 } : { rangemode: "tozero", nticks: 5 };
  const xaxis = { ...scale, tickformat: "~s", ticksuffix: "B", tickangle: 0 };
  Plotly.react(node, lines, { ...layoutOf(chart.title, chart.metric, xaxis), shapes }, CHART_CONFIG);
}

function forgetCharts(root) {
  root.querySelectorAll(".js-plotly-plot").forEach((node) => Plotly.purge(node));
}
