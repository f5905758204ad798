// Finding a class by what was typed, and telling a slip from a new name.

/** As `spelling_key` in Python: bitmill reads names with one key as one class. */
function spellingKey(name) {
  const letters = name.normalize("NFKC").toUpperCase().toLowerCase();
  return letters.replace(/(?<=\p{L})[-_ ]+(?=[\p{L}\p{N}])|(?<=\p{N})[-_ ]+(?=\p{L})/gu, "").replace(/^0+(?=\d+$)/, "");
}

const looseKey = (name) => spellingKey(name).normalize("NFD").replace(/\p{M}/gu, "");
const tidied = (text) => text.normalize("NFC").replace(/\s+/g, " ").replace(/[\p{Cc}\p{Cs}\u200b\ufeff]/gu, "").trim();
const meansNoLabel = (name) => new RegExp(`^(${PAGE.missing}|[-–—?]+)$`, "i").test(name) && name !== "-";

/** Letters added, dropped, changed, or swapped with a neighbour. */
function slips(first, second) {
  const rows = [Array.from({ length: second.length + 1 }, (_, column) => column)];
  for (let row = 1; row <= first.length; row++) {
    const cells = (rows[row] = [row]);
    for (let column = 1; column <= second.length; column++) {
      const changed = rows[row - 1][column - 1] + (first[row - 1] !== second[column - 1]);
      const isSwap = row > 1 && column > 1 && first[row - 1] === second[column - 2] && first[row - 2] === second[column - 1];
      cells[column] = Math.min(changed, cells[column - 1] + 1, rows[row - 1][column] + 1, isSwap ? rows[row - 2][column - 2] + 1 : Infinity);
    }
  }
  return rows[first.length][second.length];
}

const isPluralOf = (plural, one) =>
  [`${one}s`, `${one}es`, one.replace(/y$/, "ies"), one.replace(/fe?$/, "ves")].includes(plural);

function isNearMiss(typed, name) {
  const [first, second] = [typed, name].map(looseKey);
  if (isPluralOf(first, second) || isPluralOf(second, first)) return true;
  const digits = (key) => key.replace(/\D/g, "");
  if (digits(first) !== digits(second)) return false; // Grade 1 is no slip for grade 2.
  const length = Math.max(first.length, second.length);
  return slips(first, second) <= (length < 3 ? 0 : length < 8 ? 1 : 2);
}

/** The classes that `typed` may mean, by how it does. */
function matches(typed, classes) {
  const found = { same: [], starting: [], holding: [], near: [] };
  const key = looseKey(typed);
  for (const name of classes) {
    if (spellingKey(name) === spellingKey(typed)) found.same[name === typed ? "unshift" : "push"](name);
    else if (looseKey(name).startsWith(key)) found.starting.push(name);
    else if (looseKey(name).includes(key)) found.holding.push(name);
    else if (isNearMiss(typed, name)) found.near.push(name);
  }
  return found;
}
