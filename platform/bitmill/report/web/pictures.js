// A finished run's pictures: its layers, its confusions and mistakes, and its users' classes.

const MOST_NUMBERED_COLUMNS = 16;

function layersCard({ layers, other_bytes }) {
  const rows = [...layers, { name: "biases, norms and the header", bytes: other_bytes }];
  const largest = extent(rows.map((row) => row.bytes))[1] || 1;
  const kind = (row) => (row.bits === undefined || row.bits >= 32 ? "float" : "low-bit");
  const number = (key, cell) => ({ key, title: key, kind: "number", startsHigh: true, value: (row) => row[key], cell });
  const columns = [
    { key: "layer", title: "layer", kind: "name", value: (row) => rows.indexOf(row), cell: (row) => row.name },
    number("bits", (row) => row.bits && pill(row.bits, kind(row))),
    number("weights", (row) => row.weights?.toLocaleString("en")),
    number("bytes", (row) => formatBytes(row.bytes)),
    { key: "share", title: "", kind: "drawing", cell: (row) => bar(row.bytes / largest, kind(row)) },
  ];
  const table = dataTable("layers.", columns, rows, (row) => ({ key: row.name }));
  return card("Bits and bytes by layer", null, el(".compact", {}, table), note("As the exported file stores them. The rows add up to its size."));
}

// `describe` gives a cell's kind, its strength from 0 to 1, and its text on hover.
function heatTable({ counts, names }, heads, describe) {
  const isNumbered = heads.length <= MOST_NUMBERED_COLUMNS;
  const cell = (row) => (count, column) => {
    const { kind, strength, title } = describe(row, column, count);
    const style = `--strength: ${count ? Math.round(12 + 78 * strength) : 0}%`;
    return el("td", { title, style, "data-kind": kind, "data-strong": count && strength > 0.55 ? "" : null }, isNumbered && count > 0 && count);
  };
  const head = el("tr", {}, el("td", { style: `width: ${Math.min(16, extent(names.map((name) => name.length))[1] + 2)}ch` }), heads.map((text) => el("th", { scope: "col" }, el("span", {}, text))));
  const body = counts.map((own, row) => el("tr", {}, el("th", { scope: "row", title: names[row] }, names[row]), own.map(cell(row))));
  const isUpright = heads.some((text) => text.length > 2);
  return el("table.heat", { "data-upright": isUpright ? "" : null }, el("thead", {}, head), el("tbody", {}, body));
}

function confusionCard(confusion) {
  const { names, totals, classes } = confusion;
  const describe = (row, column, count) => ({
    kind: row === column ? "right" : "wrong",
    strength: count / (totals[row] || 1),
    title: `${count} of ${counted(totals[row], "image")} of ${names[row]} predicted as ${names[column]}`,
  });
  const part = names.length < classes ? ` These are the ${names.length} most confused of ${classes.toLocaleString("en")} classes.` : "";
  const about = `Validation images, under the weights that were tested. A row is a true class, and a column a predicted one.${part}`;
  return card("Confusion matrix", null, heatTable(confusion, names, describe), note(about));
}

function mistakesCard(mistakes) {
  const figure = ({ image, label, predicted, probability, file, thumbnail, absence }) =>
    el(
      "figure",
      { key: image, title: file ?? `Validation image ${image}` },
      thumbnail ? el("img", { src: thumbnail, alt: `Validation image ${image}`, "data-kind": thumbnail.includes("/png") ? "tiny" : null }) : el(".absent", {}, absence),
      el("figcaption", {}, el("b", {}, predicted), ` (${Math.floor(100 * probability)}%)`, el("span", {}, `label: ${label}`), file && el("span.file", {}, file.split("/").pop())),
    );
  return card("Most confident mistakes", null, el(".thumbnails", {}, mistakes.map(figure)), note("Validation images with the model's answer and its probability. Wrong labels often turn up here."));
}

function holdingsCard(holdings) {
  const { names, counts, classes, users, shown_users: shown } = holdings;
  const most = extent(counts.flat())[1] || 1;
  const describe = (row, column, count) => ({ kind: "right", strength: count / most, title: `User ${shown[column]} holds ${counted(count, "image")} of ${names[row]}` });
  const heads = shown.map((user) => (shown.length <= MOST_NUMBERED_COLUMNS || (user % 10 === 0 && user < 100) ? String(user) : ""));
  const about = [
    "Labelled training images. A row is a class, and a column a user.",
    shown.length < users && `It shows ${shown.length} of ${counted(users, "user")}.`,
    names.length < classes && `It shows the first ${names.length} classes.`,
  ];
  return card("Who holds which classes", null, heatTable(holdings, heads, describe), note(about.filter(Boolean).join(" ")));
}

function pictureCards(pictures) {
  const pair = [pictures.confusion && confusionCard(pictures.confusion), pictures.mistakes.length > 0 && mistakesCard(pictures.mistakes)];
  return [
    pictures.holdings && holdingsCard(pictures.holdings),
    pair.some(Boolean) && el(".pair", {}, pair),
    pictures.layers.length > 0 && layersCard(pictures),
  ];
}
