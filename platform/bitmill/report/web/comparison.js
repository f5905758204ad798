// The comparison of settings: all of the report, and the results of a study in the dashboard.

const FEWEST_FILTERED_ROWS = 9;
const titleOf = (header) => (header === "n" ? "finished" : (COSTS[header]?.heading ?? header));

function withMargin(text) {
  const [, mean, rest] = text.match(/^(.*?)( ± .*| by epoch .*)?$/s);
  return [mean, rest && el("span.margin", {}, rest)];
}

const below = (...content) => asNodes(content).length > 0 && el(".below", {}, content);

function runLinks(runs) {
  const link = ([seed, key]) => [" ", el("a.seed", { key, href: linkTo(`run/${key}`), "aria-label": `The run with seed ${seed}` }, seed)];
  return runs.length > 0 && el("span.seeds", {}, runs.length > 1 ? "seeds" : "seed", runs.map(link));
}

function conclusionCard(sentences, tools) {
  return el("section.card.conclusion", { "aria-label": "Conclusion" }, sentences.map((each) => el("p", {}, each)), tools);
}

const basisList = (sentences) => sentences.length > 0 && el("ul.basis", { "aria-label": "What the scores rest on" }, sentences.map((each) => el("li", {}, each)));

// A row for each setting, with its texts by header. A setting that has not started has no group.
function settingRows(section) {
  const byHeader = (table, place) => Object.fromEntries((table.rows[place] ?? []).map((text, at) => [table.headers[at], text]));
  return section.results.rows.map((_, place) => ({
    group: section.groups[place],
    texts: byHeader(section.results, place),
    settings: byHeader(section.settings, place),
  }));
}

function resultColumns(section, isLive) {
  const verdict = (text) => text && pill(text, text.startsWith("no worse") ? "better" : text.split(/\W/)[0]);
  const name = ({ group, texts }) => [
    el("span.label", {}, swatch(group?.colour), texts.setting),
    below(isLive && group && runLinks(group.runs), texts["compared with"] && el("span", {}, `against ${texts["compared with"]}`), texts.note && el("span.remark", {}, texts.note)),
  ];
  const source = (header, texts) => {
    const split = Object.keys(section.metrics).find((each) => section.metrics[each] === header);
    return texts[`${split} source`] && [below(`source ${texts[`${split} source`]}`), below(`agreement ${texts[`${split} agreement`]}`)];
  };
  const column = (header, at) => {
    const own = { key: header, title: titleOf(header), kind: section.results.is_numeric[at] ? "number" : "text" };
    if (header === "#") return { ...own, kind: "rank", value: (row) => row.group?.rank, cell: (row) => row.texts["#"] };
    if (header === "setting") return { ...own, kind: "name", value: (row) => row.texts.setting, cell: name };
    const isDifference = header.endsWith(" difference");
    const isCounted = isDifference || header === "n" || header === "met target";
    return {
      ...own,
      startsHigh: /^(val|test)/.test(header) && isPercentage(section.metrics.val),
      value: ({ group, texts }) => (isCounted ? parseFloat(texts[header].replaceAll(",", "")) : own.kind === "text" ? texts[header] : group?.values[header]),
      cell: ({ group, texts }) => [
        withMargin(texts[header]),
        below(isDifference ? verdict(texts[header.replace("difference", "verdict")]) : group?.savings[header]),
        source(header, texts),
      ],
    };
  };
  return section.results.headers.map(column).filter(({ key }) => !/ (verdict|source|agreement)$|^note$|^compared with$/.test(key));
}

function settingColumns(section, results) {
  const setting = (key) => ({
    key,
    title: key.split(/(?<=\.)/).flatMap((part) => [part, "\u200b"]).join(""),
    kind: "text",
    value: ({ settings }) => (Number.isNaN(asNumber(settings[key])) ? settings[key] : Number(settings[key])),
    cell: ({ settings }) => settings[key],
  });
  const name = { ...results[1], cell: ({ group }) => el("span.label", {}, swatch(group.colour), group.label) };
  return [name, ...section.settings.headers.slice(1).map(setting), results.find((each) => each.key === section.metrics.val)];
}

function chartCards(section, key) {
  const split = address.get(`${key}split`) === "test" ? "test" : "val";
  const splits = menu("Show", [["val", "validation"], ["test", "test"]], split, (chosen) => address.set({ [`${key}split`]: chosen === "test" && chosen }));
  const curves = Object.entries(section.curves).filter(([, lines]) => lines.some((line) => line.x.length));
  const leaders = section.curves[section.metrics.val];
  const tradeoffs = section.tradeoffs.filter((each) => each.varies && each.points.some((point) => point.val || point.test));
  const senders = new Map(section.traffic.flatMap((each) => each.lines).map((line) => [line.label, line]));
  const rings = `${section.chart_note} Rings mark the Pareto front, which validation chooses.`;
  return [
    section.labels &&
      card(
        "Accuracy against labels",
        null,
        el(".charts", {}, Object.keys(section.labels.metrics).map((each) => labelsChart(key, section.labels, each))),
        legend(section.labels.lines.filter((line) => line.is_named)),
        note(`A line for each method. ${rings} Hollow points are unfinished.`),
      ),
    tradeoffs.length > 0 &&
      card(
        "Accuracy against cost",
        splits,
        el(".charts", {}, tradeoffs.map((each) => tradeoffChart(key, each, split, section.metrics[split]))),
        legend(leaders.filter((line) => tradeoffs.some((each) => each.points.some((point) => point.label === line.label)))),
        note(`${rings} Hollow points are not ranked, or timed on other hardware.`),
      ),
    section.effects && effectsCards(key, section.effects),
    section.traffic.length > 0 &&
      card(
        "Validation against bytes so far",
        null,
        el(".charts", {}, section.traffic.map((each) => trafficChart(key, each))),
        legend([...senders.values()]),
        note("A line for each seed of the leading settings. Dotted lines are of unfinished runs."),
      ),
    curves.length > 0 &&
      card(
        "Learning curves",
        null,
        el(".charts", {}, curves.map(([metric, lines]) => curvesChart(key, metric, lines))),
        legend(leaders),
        note(`The leading settings' means. The first ${MOST_BANDS} have 95% bands, over seeds only. Dotted lines are of unfinished settings.`),
        divergenceNote(curves.flatMap(([, lines]) => lines)),
      ),
  ];
}

// `live` is there in the dashboard, with the menus that ask its server for another comparison.
function sectionView(section, place, live) {
  const key = place ? `${place + 1}.` : "";
  const all = settingRows(section);
  const fieldsOf = ({ texts, settings }) => [settings, section.shared_settings, { setting: texts.setting, note: texts.note }];
  const rows = filtered(all, address.get(`${key}only`), fieldsOf);
  const columns = resultColumns(section, Boolean(live));
  const about = ({ group, texts }) => ({ key: group?.id ?? texts.setting, "data-kind": group && (group.id === section.cheapest ? "answer" : group.competes ? null : "stray") });
  const hasFilter = all.length >= FEWEST_FILTERED_ROWS || address.get(`${key}only`);
  return el(
    ".stack",
    { key: section.title },
    section.study && el("h2.study", {}, section.study),
    conclusionCard(section.sentences, [section.scope && el(".scope", {}, section.scope), live?.claimMenus(section)]),
    card(
      section.title,
      [live?.tableMenus(section), hasFilter && filterBox(`${key}only`)],
      basisList(section.basis),
      dataTable(`${key}results.`, columns, rows, about),
      !rows.length && noneFitting("setting", all, address.get(`${key}only`), fieldsOf),
      notes(section.notes.filter((each) => !section.basis.includes(each))),
      alerts("warning", section.remarks.slice(0, PAGE_ROWS)),
    ),
    chartCards(section, key),
    section.settings.rows.length > 0 &&
      card("Settings that differ", null, dataTable(`${key}settings.`, settingColumns(section, columns), rows.filter((row) => row.group), about)),
  );
}

function comparisonView(data, live) {
  const isSplit = new Set(data.sections.map((each) => each.study)).size < data.sections.length;
  const searches = data.searches.map((each) => el(".stack", { key: each.title }, el("h2.study", {}, each.name), searchView(each, Boolean(live))));
  // Without a name of their own, they would pass for a part of the search above them.
  const isNameless = searches.length > 0 && data.sections.some((each) => !each.study);
  const sections = [isNameless && el("h2.study", {}, "Sweeps and runs"), data.sections.map((each, place) => sectionView(each, place, live))];
  return [
    alerts("notice", [isSplit && "Runs that are scored on different images or in different ways have separate tables."]),
    alerts("warning", data.unreadable),
    address.get("baseline") ? [sections, searches] : [searches, sections], // No baseline changes a search.
  ];
}
