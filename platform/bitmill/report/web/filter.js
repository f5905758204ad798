// Filters such as `fcn lr=0.1 epochs>5 variant="top k" model_bytes<500kB`. A row must fit every term.

const fold = (text) => String(text).toLowerCase().replaceAll("-", "_");
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
// Figures are in bytes, seconds and per cent.
const FILTER_UNITS = { "": 1, "%": 1, b: 1, kb: 1e3, mb: 1e6, gb: 1e9, tb: 1e12, s: 1, min: 60, h: 3600 };
const MOST_OFFERED_KEYS = 6;

const TERM = (() => {
  const key = String.raw`[^\s"<>=!]+`;
  const word = String.raw`(?:"[^"]*"?|\[[^\]]*\]|[^\s"])+`;
  const amount = String.raw`[\d.]+ (?:[kMGT]?B|s|min|h)(?!\S)`;
  // A space after the sign is skipped, unless the next term follows it.
  return new RegExp(String.raw`(${key})\s*(!=|<=|>=|==|=|<|>)(?:\s+(?!\s|${key}\s*[<>=!]))?(${amount}|${word})?|(${word})`, "gi");
})();

// As tables write them, as in `1,200` or `35.2 kB`.
function asNumber(value) {
  if (typeof value === "number") return value;
  const [, digits, unit] = String(value).replace(/(?<=^[1-9][\d,]*),(?=\d{3}(?!\d))/g, "").match(/^\s*(.*?)\s*([a-z%]*)$/is);
  return digits ? Number(digits) * FILTER_UNITS[unit.toLowerCase()] : NaN;
}

function filterTerms(text) {
  // A phone curls quotes as they are typed.
  return [...text.replace(/[“”]/g, '"').matchAll(TERM)].map(([, key, sign, value = "", word]) => ({
    key,
    sign,
    value: (word ?? value).replace(/,$/, "").replaceAll('"', "").replace(/^'(.*)'$/s, "$1"),
  }));
}

// Each term with the `keys` that it names, or its `problem`. `lr` names `optimizer.lr`, unless a key is just `lr`.
function resolvedTerms(rows, text, fieldsOf) {
  let known;
  return filterTerms(text).map((term) => {
    if (!term.key) return term;
    known ??= [...new Set([...new Set(rows.flatMap((row) => fieldsOf(row, term)))].flatMap(Object.keys))];
    const exact = known.filter((key) => fold(key) === fold(term.key));
    const keys = exact.length ? exact : known.filter((key) => fold(key).endsWith(`.${fold(term.key)}`));
    const isUnordered = term.sign in ORDERS && term.value && Number.isNaN(asNumber(term.value));
    const problem = !keys.length ? unknownKey(term.key, known) : isUnordered && `“${term.key}${term.sign}” needs a number, such as 0.5 or 500kB, and “${term.value}” is none.`;
    return { ...term, keys, problem };
  });
}

function unknownKey(typed, known) {
  const pairs = (text) => new Set([...` ${fold(text)}`].map((letter, at, all) => letter + (all[at + 1] ?? " ")));
  const own = pairs(typed);
  const overlap = (text) => (2 * [...pairs(text)].filter((pair) => own.has(pair)).length) / (own.size + pairs(text).size);
  const likeness = (key) => Math.max(overlap(key), overlap(key.split(".").pop()), fold(key).includes(fold(typed)) ? 0.5 : 0);
  const near = known.filter((key) => likeness(key) >= 0.5).sort((a, b) => likeness(b) - likeness(a));
  return `Nothing here has the key “${typed}”.${near.length ? ` Did you mean ${near.slice(0, MOST_OFFERED_KEYS).join(" or ")}?` : ""}`;
}

function isEqual(key, own, typed) {
  if (key === "id") return fold(own).startsWith(fold(typed)); // Tables show only its start.
  // And scores only to two decimals.
  const shown = ["val", "validation", "test"].includes(key) && typeof own === "number" ? Number(own.toFixed(2)) : own;
  return [own, shown].some((each) => asNumber(each) === asNumber(typed)) || fold(own).replaceAll(", ", ",") === fold(typed).replaceAll(", ", ",");
}

// Whether any of the fields, an object by key, fits the term. For `!=`, whether any is equal.
function anyFits({ keys, sign, value }, fields) {
  if (!keys) return Object.values(fields).some((own) => own != null && fold(own).includes(fold(value)));
  const fits = (key) => (sign in ORDERS ? ORDERS[sign](asNumber(fields[key]), asNumber(value)) : isEqual(key, fields[key], value));
  return keys.some((key) => fields[key] != null && fits(key));
}

// `fieldsOf` gives a row's objects of fields. Many rows share one of settings, which is judged only once.
function filtered(rows, text, fieldsOf) {
  return resolvedTerms(rows, text, fieldsOf).reduce((left, term) => {
    if (term.problem) return [];
    if (term.value === "") return left; // The reader is still typing.
    const known = new Map();
    const fits = (fields) => known.get(fields) ?? known.set(fields, anyFits(term, fields)).get(fields);
    return left.filter((row) => fieldsOf(row, term).some(fits) !== (term.sign === "!="));
  }, rows);
}

// In place of a table that the filter has emptied.
function noneFitting(noun, rows, text, fieldsOf) {
  const problems = resolvedTerms(rows, text, fieldsOf).map((term) => term.problem).filter(Boolean);
  return el("p.empty", { role: "status" }, problems.join(" ") || `No ${noun} fits the filter.`);
}

function filterBox(name) {
  const oninput = (event) => address.set({ [name]: event.target.value });
  return el("input.search", { type: "search", value: address.get(name), placeholder: "Filter: fcn lr=0.1 epochs>5", "aria-label": "Filter", oninput });
}
