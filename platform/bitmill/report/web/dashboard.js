// Choosing the page, and the header around it.

const TABS = { "": "Studies", runs: "Runs", compare: "Compare" };

// Each gives the server's answer, the view of its data, and what to call it if it is missing.
function currentPage() {
  const [, name, key] = address.path.match(/^([^/]*)\/?(.*)$/s);
  const unlessEmpty = (view) => (data) => (data.rows.length ? view(data) : emptyView(data.folder));
  if (name === "run") return { answer: server.ask("run", { key }), view: runView, missing: `run ${key}` };
  if (name === "study" || name === "search") return { answer: server.ask("runs", { study: address.path }), view: studyView, missing: `study ${key}` };
  if (name === "runs") return { answer: server.ask("runs"), view: unlessEmpty(runsView) };
  if (name !== "compare") return { answer: server.ask("studies"), view: studiesView };
  const answer = askComparison({});
  const isEmpty = answer.data && ![answer.data.sections, answer.data.searches, answer.data.unreadable].some((each) => each.length);
  return { answer, view: () => (isEmpty ? emptyView(answer.data.folder) : resultsView(answer)), showsProblems: true };
}

let links = {};

function headerView() {
  const { folder, ray, tensorboard_port: port } = links;
  const current = address.path in TABS ? address.path : "";
  const tab = ([path, text]) => el("a", { key: path, href: linkTo(path), "aria-current": path === current ? "page" : null }, text);
  const link = (text, host) => host && el("a", { key: text, href: `http://${host}`, target: "_blank", rel: "noreferrer" }, `${text} ↗`);
  return [
    el("span.brand", {}, "bitmill"),
    el("nav", {}, Object.entries(TABS).map(tab)),
    el("span.place", {}, folder),
    el("span.links", { id: "links" }, link("Ray", ray), link("TensorBoard", port && `${location.hostname}:${port}`)),
    el("span.pulse", { role: "status", "data-kind": server.isReachable ? "live" : "off" }, server.isReachable ? "live" : "not live"),
  ];
}

function dashboardView() {
  const { answer, view, missing, showsProblems } = currentPage();
  links = answer.data ?? links;
  patch(byId("header"), headerView());
  document.title = [answer.data?.study?.name ?? answer.data?.label, "bitmill dashboard"].filter(Boolean).join(" · ");
  const absence = () =>
    el("section.card.welcome", {}, el("h1", {}, "Not found"), el("p", {}, `This folder has no ${missing}. It may have been moved, or not have started yet.`), el("a.parent", { href: "#" }, "All studies"));
  const content = answer.isMissing ? absence() : answer.data || showsProblems ? view(answer.data) : alerts("error", [answer.problem]);
  return [
    alerts("error", [!server.isReachable && "The dashboard's server does not answer. This is how things last stood."]),
    el(".stack", { key: address.path }, content),
  ];
}

// A link leads to the top of its page. Back and forward keep their place.
addEventListener("hashchange", () => {
  if (!history.state) scrollTo(0, 0);
  history.replaceState({ isVisited: true }, "");
  if (!byId("header").contains(document.activeElement)) byId("view").focus({ preventScroll: true });
});
history.replaceState({ isVisited: true }, "");
mount(() => server.build(dashboardView));
server.keepFresh();
