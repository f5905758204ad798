// Choosing the page, and keeping it fresh.
"use strict";

const MILLISECONDS_BETWEEN_REFRESHES = 2000;
const byId = (id) => document.getElementById(id);

async function ask(route, query = {}) {
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`);
  const answer = await response.json();
  if (!response.ok) throw new RangeError(answer.error);
  return answer;
}

// Plotly is large, so the table does not wait for it.
let plotly;
function plotlyLoaded() {
  plotly ??= new Promise((onload, onerror) => document.head.append(el("script", { src: "plotly.js", onload, onerror })));
  return plotly;
}

function showTrouble(error) {
  const text = error instanceof RangeError ? error.message : "The dashboard's server does not answer. This is how things last stood.";
  fill(byId("trouble"), alerts("error", [error && text]));
  byId("pulse").className = error ? "pulse off" : "pulse";
  fill(byId("pulse"), error ? "not live" : "live");
}

class ComparisonPage {
  node = el(".stack");
  baseline = "";

  async update() {
    const baseline = this.baseline;
    const [data] = await Promise.all([ask("comparison", { baseline }), plotlyLoaded()]);
    const isChoosing = document.activeElement?.tagName === "SELECT";
    if (isChoosing || baseline !== this.baseline || !isNews(this.node, data)) return;
    const choose = (chosen) => {
      this.baseline = chosen;
      refresh();
    };
    showComparison(this.node, data, choose, baseline);
  }
}

function showLinks({ folder, ray, tensorboard_port }) {
  if (!isNews(byId("links"), [folder, ray, tensorboard_port])) return;
  const link = (text, address, hint) =>
    address ? el("a", { href: `http://${address}`, target: "_blank", rel: "noreferrer" }, `${text} ↗`) : el("span.off", { title: hint }, text);
  fill(byId("place"), folder);
  fill(
    byId("links"),
    link("Ray", ray, "Ray's dashboard is there while a run trains on Ray."),
    link("TensorBoard", tensorboard_port && `${location.hostname}:${tensorboard_port}`, "Start the dashboard with --tensorboard."),
  );
}

const lasting = { runs: new RunsPage(), compare: new ComparisonPage() };
let page;

async function refresh() {
  try {
    const listing = await ask("runs");
    showLinks(listing);
    await page.update(listing);
    showTrouble(null);
  } catch (error) {
    showTrouble(error);
  }
}

function route() {
  const [name, key] = location.hash.slice(1).split("/");
  if (page instanceof RunPage && window.Plotly) forgetCharts(page.node);
  page = name === "run" ? new RunPage(decodeURIComponent(key ?? "")) : lasting[name === "compare" ? name : "runs"];
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = (tab.hash === "#compare") === (name === "compare") ? "page" : null;
  fill(byId("view"), page.node);
  return refresh();
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, MILLISECONDS_BETWEEN_REFRESHES);
}

// A menu that has been used need no longer hold the page still.
document.addEventListener("change", (event) => event.target.tagName === "SELECT" && event.target.blur(), true);
window.addEventListener("hashchange", route);
route().then(() => setTimeout(keepFresh, MILLISECONDS_BETWEEN_REFRESHES));
