// A finished run's pictures: its layers, its confusions and mistakes, and its users' classes.

const MOST_NUMBERED_COLUMNS = 32;
// More or longer names than these cannot head columns, which then get their rows' numbers.
const MOST_NAMED_COLUMNS = 12;
const LONGEST_COLUMN_NAME = 16;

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

const shade = (strength) => `--strength: ${Math.round(12 + 78 * strength)}%`;

// `describe` gives a cell's kind, its strength from 0 to 1, and its text on hover. `last` is one more column, of text.
function heatTable(counts, names, heads, describe, last) {
  const isNumbered = heads.length <= MOST_NUMBERED_COLUMNS;
  const cell = (row) => (count, column) => {
    const { kind, strength, title } = describe(row, column, count);
    const style = count ? shade(strength) : null;
    return el("td", { title, style, "data-kind": kind, "data-strong": count && strength > 0.55 ? "" : null }, isNumbered && count > 0 && count);
  };
  const head = el("tr", {}, el("td"), heads.map((text) => el("th", { scope: "col" }, el("span", {}, text))), last && el("th.total", { scope: "col" }, last.title));
  const body = counts.map((own, row) => el("tr", {}, el("th", { scope: "row" }, el("", {}, names[row])), own.map(cell(row)), last && el("td.total", {}, last.texts[row])));
  const looks = { "data-upright": heads.some((text) => text.length > 2) ? "" : null, "data-numbered": isNumbered ? "" : null };
  return el(".heat-frame", { tabindex: 0 }, el("table.heat", looks, el("thead", {}, head), el("tbody", {}, body)));
}

const heatScale = (kind, label, low, high) => el("span.scale", {}, label, el("span", {}, low), el("i", { "data-kind": kind }), el("span", {}, high));
const hasNamedColumns = ({ names }) => names.length <= MOST_NAMED_COLUMNS && names.every((name) => name.length <= LONGEST_COLUMN_NAME);

function confusionCard(confusion) {
  const { counts, names, totals, classes } = confusion;
  const describe = (row, column, count) => ({
    kind: row === column ? "right" : "wrong",
    strength: count / (totals[row] || 1),
    title: `${count} of ${counted(totals[row], "image")} of ${names[row]} predicted as ${names[column]}`,
  });
  const numbers = names.map((_, place) => String(place + 1));
  const [rows, heads] = hasNamedColumns(confusion) ? [names, names] : [names.map((name, row) => [el("span", {}, name), el("b", {}, numbers[row])]), numbers];
  const right = { title: "right", texts: totals.map((total, row) => `${counts[row][row]} of ${total}`) };
  const about = [
    "Validation images, under the weights that were tested. A row is a true class, and a column a predicted one.",
    heads === numbers && "A column has the number of its class's row.",
    names.length < classes && `These are the ${names.length} most confused of ${classes.toLocaleString("en")} classes.`,
  ];
  const scales = el(".legend", {}, heatScale("right", "Right", "0", "100% of the row"), heatScale("wrong", "Wrong", "0", "100% of the row"));
  return card("Confusion matrix", null, heatTable(counts, rows, heads, describe, right), scales, note(about.filter(Boolean).join(" ")));
}

function mistakesCard(mistakes) {
  const figure = ({ image, label, predicted, probability, file, thumbnail, absence }) =>
    el(
      "figure",
      { key: image },
      thumbnail ? el("img", { src: thumbnail, alt: `Validation image ${image}`, "data-kind": thumbnail.includes("/png") ? "tiny" : null }) : el(".absent", {}, absence),
      el(
        "figcaption",
        {},
        el("b", {}, predicted),
        ` (${Math.floor(100 * probability)}%)`,
        el("span", {}, `label: ${label}`),
        file && el("span.path", { title: file }, file.slice(folder.length + (isByLabel ? label.length + 1 : 0))),
      ),
    );
  const folder = sharedFolder(mistakes.map((each) => each.file).filter(Boolean));
  const isByLabel = mistakes.every(({ file, label }) => file?.startsWith(`${folder}${label}/`));
  const place = folder && ` The files are in ${isByLabel ? "their labels' folders, in " : ""}${folder}`;
  const about = `Validation images with the model's answer and its probability. Wrong labels often turn up here.${place}`;
  return card("Most confident mistakes", null, el(".thumbnails", {}, mistakes.map(figure)), note(about));
}

// With its closing slash. What is left of each path tells photos of one name apart.
function sharedFolder(files) {
  const parts = (files[0] ?? "").split("/").slice(0, -1);
  const folders = parts.map((_, place) => `${parts.slice(0, place + 1).join("/")}/`);
  return folders.findLast((folder) => files.every((file) => file.startsWith(folder))) ?? "";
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
  return card("Who holds which classes", null, heatTable(counts, names, heads, describe), el(".legend", {}, heatScale("right", "Images", "0", most.toLocaleString("en"))), note(about.filter(Boolean).join(" ")));
}

function pictureCards(pictures) {
  const pair = [pictures.confusion && confusionCard(pictures.confusion), pictures.mistakes.length > 0 && mistakesCard(pictures.mistakes)];
  return [
    pictures.holdings && holdingsCard(pictures.holdings),
    pictures.confusion && hasNamedColumns(pictures.confusion) ? el(".pair", {}, pair) : pair,
    pictures.why_no_confusion && card("Confusion matrix and mistakes", null, el("p", {}, pictures.why_no_confusion)),
    pictures.layers.length > 0 && layersCard(pictures),
  ];
}
