// The dashboard's page of one run.
"use strict";

const pairList = (pairs) => el("dl", {}, pairs.map(([name, value]) => el("", {}, el("dt", {}, name), el("dd", {}, value))));

class RunPage {
  constructor(key) {
    this.key = key;
    [this.top, this.rest] = [el(".stack"), el(".stack")];
    this.charts = [el(".chart"), el(".chart")];
    this.curves = card("Curves", null, el(".charts", {}, this.charts));
    this.node = el(".stack", {}, this.top, this.curves, this.rest);
  }

  async update() {
    const { done, values, texts, ...run } = await ask("run", { key: this.key });
    if (isNews(this.top, [run, done, texts])) fill(this.top, this.heading({ ...run, done }, texts));
    if (isNews(this.rest, [run.settings, run.layers, run.bytes, run.log])) fill(this.rest, this.details(run));
    this.curves.hidden = !run.epochs;
    for (const [place, metric] of run.epochs ? [run.metric, "train/loss"].entries() : []) {
      const [found] = await Promise.all([ask("curves", { key: this.key, metric }), plotlyLoaded()]);
      const curve = { x: [], y: [], ...found.curves[this.key], label: run.label, colour: found.colours[place] };
      if (isNews(this.charts[place], curve)) drawCurves(this.charts[place], metric, [curve]);
    }
  }

  heading(run, texts) {
    const tile = (title, value) => value && el(".tile", {}, el("span", {}, title), el("b", {}, value));
    const died = run.status === "died" && "Its process died without a word. The same command continues it from its last checkpoint.";
    return [
      el(".title", {}, el("h1", {}, run.label), statusPill(run.status), progressBar(run)),
      el("p.note.flush", {}, [run.path, run.seed !== undefined && `seed ${run.seed}`, run.machine].filter(Boolean).join("  ·  ")),
      alerts("error", [run.error, died]),
      alerts("warning", run.warnings ?? []),
      alerts("notice", run.notices ?? []),
      texts &&
        el(
          ".tiles",
          {},
          tile(`${run.metric}, best epoch (${run.best_epoch})`, texts.val),
          ["test", "labels", "sent", "model", "time", "left"].map((column) => tile(NUMBER_COLUMNS[column], texts[column])),
          tile("latency", run.latency?.text),
        ),
      run.labels && el("p.note.flush", {}, run.labels),
      run.latency && el("p.note.flush", {}, run.latency.conditions),
    ];
  }

  details(run) {
    const layers = run.layers?.length ? el("ul.lines", {}, run.layers.map((line) => el("li", {}, line))) : el("p.note", {}, "All layers are float throughout.");
    return [
      run.settings &&
        el(
          ".columns",
          {},
          card("Settings", null, el(".twice", {}, pairList(run.settings))),
          el(".stack", {}, card("Bytes", null, pairList(run.bytes)), card("Layer schedule", null, layers)),
        ),
      run.log && card(`The end of ${run.log.name}`, null, el("pre", {}, run.log.text)),
    ];
  }
}
