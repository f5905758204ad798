// The answers so far, and their copy in the browser's storage. All local files may share that storage.

const [HEADER, ...ROWS] = PAGE.table;
const LABEL_COLUMN = HEADER.indexOf("label");
const PHOTOS = PAGE.photos.map((photo, index) => {
  const cells = PAGE.table[photo.place];
  return { ...photo, index, path: cells[0], key: cells[PAGE.keyColumn] };
});
const SHEET_STORE = `bitmill/${PAGE.sheet.id}/`;
const STORE = SHEET_STORE + PAGE.number;
const ROW_OF = new Map(ROWS.map((cells) => [cells[PAGE.keyColumn], cells]));
const MOST_UNDONE = 200;

// `answers` are by a row's key, and a skipped photo's is "". `rows` has their cells, for a later page.
let progress = stored(STORE) ?? {
  id: [...crypto.getRandomValues(new Uint8Array(3))].map((byte) => byte.toString(16).padStart(2, "0")).join(""),
  at: 0,
  answers: {},
  rows: {},
  added: [],
  undoable: [],
  saves: 0,
  saved: {},
};
let isKept = true;

function stored(name) {
  try {
    return JSON.parse(localStorage.getItem(name));
  } catch {
    return null;
  }
}

function keep() {
  try {
    localStorage.setItem(STORE, JSON.stringify(progress));
    isKept = true;
  } catch {
    isKept = false;
  }
}

const answerOf = (photo) => progress.answers[photo.key];
const labelsOf = (answers) => Object.entries(answers).filter(([, label]) => label);
const allClasses = () => [...new Set([...PAGE.classes, ...progress.added, ...(PAGE.noClass ? [PAGE.noClass] : [])])];

function unsavedCount() {
  const { answers, saved } = progress;
  return Object.keys({ ...answers, ...saved }).filter((key) => (answers[key] || "") !== (saved[key] || "")).length;
}

/** One step that can be undone. An answer of null removes one. */
function change(answers, added = progress.added) {
  const before = Object.fromEntries(Object.keys(answers).map((key) => [key, progress.answers[key] ?? null]));
  const step = { before, at: progress.at, added: added === progress.added ? null : progress.added };
  progress.undoable = [...progress.undoable.slice(1 - MOST_UNDONE), step];
  apply(answers, added);
}

function apply(answers, added) {
  for (const [key, label] of Object.entries(answers)) {
    if (label === null) delete progress.answers[key];
    else progress.answers[key] = label;
    progress.rows[key] ??= Object.fromEntries(HEADER.map((heading, column) => [heading, ROW_OF.get(key)[column]]));
  }
  progress.added = added;
}

function undoStep() {
  const step = progress.undoable.pop();
  apply(step.before, step.added ?? progress.added);
  progress.at = step.at;
}

/** Earlier pages of this sheet, with the labels of theirs that never reached it. Those without are removed. */
function earlierPages() {
  const pages = [];
  try {
    const isEarlier = (name) => name.startsWith(SHEET_STORE) && Number(name.slice(SHEET_STORE.length)) < PAGE.number;
    for (const name of Object.keys(localStorage).filter(isEarlier)) {
      const { answers, saved, rows } = stored(name);
      const labels = labelsOf(answers).filter(([key, label]) => {
        const present = ROW_OF.get(key)?.[LABEL_COLUMN];
        return !progress.answers[key] && (!present || (present !== label && saved[key] !== label));
      });
      if (labels.length) pages.push({ name, labels, rows });
      else localStorage.removeItem(name);
    }
  } catch {
    // Without storage there are none.
  }
  return pages;
}
