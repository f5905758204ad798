// Tables that sort by any column. A column has a `key`, a `title`, a row's `value` and perhaps its `cell`.

const PAGE_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });

function sortOf(prefix) {
  const sort = address.get(`${prefix}sort`);
  return { key: sort.replace(/^-/, ""), direction: sort.startsWith("-") ? -1 : 1 };
}

function sortedRows(prefix, columns, rows) {
  const { key, direction } = sortOf(prefix);
  const column = columns.find((each) => each.key === key && each.value);
  if (!column) return rows;
  const isBlank = (value) => value == null || value === "" || Number.isNaN(value);
  const compare = ([a], [b]) => {
    if (isBlank(a) || isBlank(b)) return isBlank(a) - isBlank(b);
    const [aIsText, bIsText] = [typeof a === "string", typeof b === "string"];
    return direction * (aIsText - bIsText || (aIsText ? collator.compare(a, b) : a - b));
  };
  return rows.map((row) => [column.value(row), row]).sort(compare).map(([, row]) => row);
}

// Its choices have names in the address that start with `prefix`. `about` gives a row's key and attributes.
function dataTable(prefix, columns, rows, about) {
  const sort = sortOf(prefix);
  const limit = Math.max(PAGE_ROWS, Number(address.get(`${prefix}rows`)) || 0);
  const tag = (name, column) => name + (column.kind ? `.${column.kind}` : "");
  const header = (column) => {
    const direction = sort.key === column.key ? sort.direction : 0;
    const next = -direction || (column.startsHigh ? -1 : 1);
    const onclick = () => address.set({ [`${prefix}sort`]: (next < 0 ? "-" : "") + column.key });
    const attributes = { key: column.key, scope: "col", "aria-sort": ["descending", null, "ascending"][direction + 1] };
    return el(tag("th", column), attributes, column.value ? el("button", { onclick }, column.title) : el("span", {}, column.title));
  };
  const cell = (row) => (column) =>
    el(tag("td", column), { key: column.key, "data-title": column.title }, (column.cell ?? column.value)(row));
  const body = sortedRows(prefix, columns, rows).slice(0, limit).map((row) => el("tr", about(row), columns.map(cell(row))));
  const more = () => address.set({ [`${prefix}rows`]: limit + PAGE_ROWS });
  return [
    el(".fit", { key: prefix }, el("table.data", {}, el("thead", {}, el("tr", {}, columns.map(header))), el("tbody", {}, body))),
    rows.length > limit && el("button.more", { onclick: more }, `Show more (${(rows.length - limit).toLocaleString("en")} left)`),
  ];
}

// A table that is too wide for the window shows each row as a block, so that no column is out of view,
// unless its stylesheet lets it scroll.
function fitTables() {
  for (const frame of document.querySelectorAll(".fit")) {
    const columns = frame.querySelectorAll("th").length;
    const scrolls = getComputedStyle(frame).overflowX === "auto";
    if (scrolls || frame.needs?.width <= frame.clientWidth || frame.needs?.columns !== columns) frame.removeAttribute("data-stacked");
    if (!scrolls && !frame.hasAttribute("data-stacked") && frame.firstChild.offsetWidth > frame.clientWidth + 1) {
      frame.needs = { width: frame.firstChild.offsetWidth, columns };
      frame.toggleAttribute("data-stacked");
    }
  }
}
