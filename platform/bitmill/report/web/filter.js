// Filters such as `fcn lr=0.1 epochs>5 variant="top k"`. A row must fit every term.

const fold = (text) => String(text).toLowerCase().replaceAll("-", "_");
const asNumber = (value) => (String(value).trim() === "" ? NaN : Number(value));
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };

function filterTerms(text) {
  return (text.match(/(?:"[^"]*"?|[^\s"])+/g) ?? []).map((word) => {
    const [, key, sign, value] = word.replaceAll('"', "").match(/^(?:([^=<>!]+)(!=|<=|>=|=|<|>))?(.*)$/s);
    return { key: key && fold(key), sign, value };
  });
}

// `lr` names `optimizer.lr`.
const namesKey = (term, key) => `.${fold(key)}`.endsWith(`.${term.key}`);

// Whether any of the fields, an object by key, fits the term. For `!=`, whether any is equal.
function anyFits({ key, sign, value }, fields) {
  const entries = Object.entries(fields).filter(([, own]) => own != null);
  if (!key) return entries.some(([, own]) => fold(own).includes(fold(value)));
  const values = entries.filter(([name]) => namesKey({ key }, name)).map(([, own]) => own);
  if (value === "") return values.length > 0 !== (sign === "!="); // The reader is still typing.
  if (sign in ORDERS) return values.some((own) => ORDERS[sign](asNumber(own), asNumber(value)));
  return values.some((own) => asNumber(own) === asNumber(value) || fold(own) === fold(value));
}

// `fieldsOf` gives a row's objects of fields. Many rows share one of settings, which is judged only once.
function filtered(rows, text, fieldsOf) {
  return filterTerms(text).reduce((left, term) => {
    const known = new Map();
    const fits = (fields) => known.get(fields) ?? known.set(fields, anyFits(term, fields)).get(fields);
    return left.filter((row) => fieldsOf(row, term).some(fits) !== (term.sign === "!="));
  }, rows);
}

function filterBox(name) {
  const oninput = (event) => address.set({ [name]: event.target.value });
  return el("input.search", { type: "search", value: address.get(name), placeholder: "Filter: fcn lr=0.1 epochs>5", "aria-label": "Filter", oninput });
}
