// The file that Save hands to the browser: the whole sheet, with a note on each row that this page asks about.

function savedRows() {
  const dropped = Object.keys(progress.rows).filter((key) => !ROW_OF.has(key));
  const rows = [...ROWS, ...dropped.map((key) => HEADER.map((heading) => progress.rows[key][heading] ?? (heading === "split" ? "train" : "")))];
  const asked = new Set(PHOTOS.map((photo) => photo.key));
  const noted = rows.map((cells) => {
    const key = cells[PAGE.keyColumn];
    const label = progress.answers[key];
    return [...cells.map((cell, column) => (column === LABEL_COLUMN && label) || cell), label || asked.has(key) ? PAGE.note.text : ""];
  });
  return [[...HEADER, PAGE.note.heading], ...noted];
}

function csvCell(text) {
  const cell = /^[=+\-@]/.test(text) ? ` ${text}` : text; // Else a spreadsheet would compute it.
  return /[",;\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

/** No two saves share a name, so bitmill can tell the last one, whatever the files' times are. */
const savedName = () => `${PAGE.sheet.name.replace(/\.csv$/i, "")}-${PAGE.sheet.id}-${progress.id}-${progress.saves}.csv`;

function download() {
  progress.saves += 1;
  progress.saved = Object.fromEntries(labelsOf(progress.answers));
  const lines = savedRows().map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = savedName();
  link.click();
}
