// Drawing with Plotly. The colours of texts and grids come from the style sheet, and a zoom lives in the address.

const NEUTRAL = "#8793a6";
const PLOT_CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, showAxisDragHandles: false };

// Plotly reads some tags and entities in its texts.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const isPercentage = (metric) => /top1|top5/.test(metric);
const isInBytes = (metric) => COSTS[metric]?.unit === "B" || /bytes/.test(metric);
const extent = (values) => values.reduce(([low, high], each) => [Math.min(low, each), Math.max(high, each)], [Infinity, -Infinity]);

function paddedRange(values, share = 0.07) {
  const [low, high] = values.length ? extent(values) : [0, 1];
  const room = share * (high - low || 3 * Math.abs(high) || 1);
  return [low - room, high + room];
}

// No accuracy lies beyond 0 and 100, whatever its interval does.
function scoreAxis(metric, values, title = metric) {
  const [low, high] = paddedRange(values);
  const floor = values.some((each) => each < 0) ? low : Math.max(low, 0);
  return { title, range: isPercentage(metric) ? [floor, Math.min(high, 100)] : [floor, high], format: isInBytes(metric) && formatBytes };
}

function amountAxis(title, values, isLog, format) {
  const range = isLog ? paddedRange(values.map(Math.log10)) : [0, 1.1 * extent(values)[1]];
  return { title, type: isLog ? "log" : "linear", range, format };
}

// Round values, at most about five. A logarithmic axis gives its range as exponents.
function ticksOf({ type, range: [low, high] }) {
  if (type === "log") {
    const powers = Array.from({ length: Math.min(60, Math.ceil(high) - Math.floor(low) + 1) }, (_, at) => Math.floor(low) + at);
    for (const multiples of [[1], [1, 3], [1, 2, 5]]) {
      const ticks = powers.flatMap((power) => multiples.map((each) => each * 10 ** power)).filter((tick) => tick >= 10 ** low && tick <= 10 ** high);
      if (ticks.length >= 3) return ticks.filter((_, at) => at % Math.ceil(ticks.length / 5) === 0);
    }
    [low, high] = [10 ** low, 10 ** high];
  }
  const rough = (high - low) / 5;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  return Array.from({ length: 6 }, (_, at) => (Math.ceil(low / step) + at) * step).filter((tick) => tick <= high);
}

// Plotly's own ticks would mix "500k" and "1MB", so an axis with a `format` gets ours.
function plotlyAxis({ title, format, ...axis }, zoom) {
  const own = { title: { text: plain(title ?? ""), standoff: 8 }, zeroline: false, ticklabelstandoff: 5, automargin: true, ...axis };
  if (zoom) own.range = zoom;
  if (!format) return own;
  const tickvals = ticksOf(own);
  return { ...own, tickvals, ticktext: tickvals.map(format), tickangle: 0 };
}

function chart(key, traces, xaxis, yaxis, more = {}) {
  const name = `zoom.${key}`;
  const zoom = address.get(name).split("~").map(parseFloat);
  const isZoomed = zoom.length === 4 && zoom.every(Number.isFinite);
  const layout = {
    height: 280,
    margin: { l: 60, r: 20, t: 10, b: 44 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: { bgcolor: "#172033", bordercolor: "#172033", font: { color: "#fff" } },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A finger must still scroll the page.
    showlegend: false,
    xaxis: plotlyAxis(xaxis, isZoomed && zoom.slice(0, 2)),
    yaxis: plotlyAxis(yaxis, isZoomed && zoom.slice(2)),
    ...more,
  };
  const node = el(".chart", { role: "img", "aria-label": xaxis.title ? `${yaxis.title} against ${xaxis.title}` : key });
  node.figure = { name, traces, layout };
  const reset = isZoomed && el("button.quiet.reset", { onclick: () => address.set({ [name]: "" }) }, "Reset zoom");
  return el(".figure", { key }, node, reset);
}

// Plotly is large, so the dashboard's tables do not wait for it.
let plotlyScript;
function loadPlotly() {
  const onerror = () => (plotlyScript = plotlyScript.remove());
  plotlyScript ??= document.head.appendChild(el("script", { src: "plotly.js", onload: () => drawCharts(), onerror }));
}

const drawn = new Set();
let isDragging = false;
addEventListener("pointerdown", () => (isDragging = true), true);
for (const end of ["pointerup", "pointercancel"]) {
  addEventListener(end, () => setTimeout(() => ((isDragging = false), drawCharts())), true);
}

addEventListener("scroll", () => drawCharts(), { passive: true });
addEventListener("beforeprint", () => drawCharts(Infinity));

// Only those within `reach` pixels of the window, since a page may have dozens.
function drawCharts(reach = innerHeight / 2) {
  const nodes = document.querySelectorAll(".chart");
  if (!window.Plotly) return nodes.length && loadPlotly();
  for (const node of drawn) {
    if (!node.isConnected && drawn.delete(node)) Plotly.purge(node);
  }
  for (const node of nodes) {
    const { top, bottom } = node.getBoundingClientRect();
    if (node.checked === node.figure || top > innerHeight + reach || bottom < -reach || (isDragging && drawn.has(node))) continue;
    const { traces, layout } = (node.checked = node.figure);
    const text = JSON.stringify([traces, { ...layout, width: node.clientWidth }]);
    if (text === node.drawnText) continue;
    node.drawnText = text;
    Plotly.react(node, ...JSON.parse(text), PLOT_CONFIG);
    // With this, a printed chart scales to the paper.
    for (const svg of node.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${node.clientWidth} ${layout.height}`);
    if (!drawn.has(node)) followZoom(node);
    drawn.add(node);
  }
}

function followZoom(node) {
  node.on("plotly_relayout", (changes) => {
    if (!Object.keys(changes).some((each) => each.includes("axis.range"))) return;
    const ranges = [...node.layout.xaxis.range, ...node.layout.yaxis.range];
    address.set({ [node.figure.name]: ranges.map((each) => Number(each.toPrecision(6))).join("~") });
  });
  node.on("plotly_doubleclick", () => address.set({ [node.figure.name]: "" }));
}
