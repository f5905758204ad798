// What keys and clicks do.

const search = find("#search");
let isReviewing = PHOTOS.every((photo) => answerOf(photo) !== undefined);
let options = [];
let marked = null;

function show() {
  find("#labelling").hidden = isReviewing;
  find("#review").hidden = !isReviewing;
  showHeader(isReviewing);
  if (isReviewing) {
    showNextSteps();
    showGroups(open);
  } else {
    showPhoto(open);
    offer();
  }
}

/** After every change. The field lets go of the keys, so that they pick classes again. */
function settle(toReview = false) {
  if (toReview !== isReviewing) scrollTo(0, 0);
  isReviewing = toReview;
  search.value = "";
  search.blur();
  keep();
  show();
}

function open(index) {
  progress.at = Math.min(Math.max(index, 0), PHOTOS.length - 1);
  settle(index >= PHOTOS.length);
}

/** The classes that fit what is typed. Enter takes a known one only if it begins so, or if there can be no new one. */
function offer() {
  const typed = tidied(search.value);
  const { same, starting, holding, near } = matches(typed, typed ? allClasses() : []);
  const names = typed ? [...same, ...starting, ...holding, ...near] : allClasses();
  // An alphabet has both `A` and `a`.
  const isKnown = same.includes(typed) || (same.length > 0 && spellingKey(typed).length > 1);
  const mayBeNew = typed && !PAGE.noClass && !isKnown && !meansNoLabel(typed);
  options = [...names.map((name) => ({ name })), ...(mayBeNew ? [{ name: typed, isNew: true }] : [])];
  marked = typed ? options.at(mayBeNew && !same.length && !starting.length ? -1 : 0) : null;
  showOptions(options, marked, choose);
  find("#hint").textContent = hintFor(typed);
}

function hintFor(typed) {
  if (!typed) return options.length ? "" : "No classes yet. Type this photo's class and press Enter. It then gets a button.";
  if (options.length) return "";
  return PAGE.noClass ? `No class is called ${quoted(typed)}.` : `bitmill reads ${quoted(typed)} as no label. Skip the photo instead.`;
}

function choose({ name, isNew }) {
  if (!isNew) return answer(name);
  const add = () => answer(name, [...progress.added, name]);
  const hasAsWord = (each) => each.split(/[-_ ]+/).map(looseKey).includes(looseKey(name));
  const alike = allClasses().filter((each) => isNearMiss(name, each) || hasAsWord(each)).slice(0, 3);
  if (!alike.length) return add();
  const ours = alike.filter((each) => progress.added.includes(each) && isNearMiss(name, each));
  showDoubt(`Did you mean ${quoted(alike[0])}?`, [
    ...alike.map((each, place) => [`${place ? "Use" : "Yes, use"} ${quoted(each)}`, () => answer(each)]),
    [`No, ${quoted(name)} is a new class`, add],
    ...ours.map((each) => [`Rename ${quoted(each)} to ${quoted(name)}`, () => rename(each, name)]),
  ]);
}

function answer(label, added = progress.added, others = {}) {
  change({ ...others, [PHOTOS[progress.at].key]: label }, added);
  const onwards = [...PHOTOS.slice(progress.at), ...PHOTOS.slice(0, progress.at)];
  const next = onwards.find((photo) => answerOf(photo) === undefined);
  if (next) open(next.index);
  else settle(true);
}

function rename(old, name) {
  const renamed = labelsOf(progress.answers).filter(([, label]) => label === old).map(([key]) => [key, name]);
  answer(name, progress.added.map((each) => (each === old ? name : each)), Object.fromEntries(renamed));
}

function skip() {
  const photo = PHOTOS[progress.at];
  if (answerOf(photo) === undefined) change({ [photo.key]: "" });
  open(photo.index + 1);
}

function clear() {
  if (answerOf(PHOTOS[progress.at])) change({ [PHOTOS[progress.at].key]: null });
  settle();
}

function undo() {
  if (!progress.undoable.length) return;
  undoStep();
  settle();
}

function save() {
  if (find("#save").disabled) return;
  download();
  scrollTo(0, 0);
  settle(true);
}

async function copyCommands() {
  getSelection().selectAllChildren(find("#commands pre"));
  try {
    await navigator.clipboard.writeText(`${PAGE.commands.join("\n")}\n`);
    find("#copy").textContent = "Copied";
  } catch {
    // They are selected, for the browser's own way to copy.
  }
}

/** Nothing passes from an earlier page to this one unless the user says so. */
function offerEarlierLabels() {
  const pages = earlierPages();
  const labels = pages.flatMap((page) => page.labels).filter(([, label]) => !PAGE.noClass || allClasses().includes(label));
  const finish = () => {
    find("#earlier").hidden = true;
    for (const page of pages) localStorage.removeItem(page.name);
  };
  find("#earlier").hidden = !labels.length;
  find("#earlier span").textContent = `An earlier page of ${PAGE.sheet.name} has ${counted(labels.length, "label")} that never reached it.`;
  find("#discard").onclick = finish;
  find("#adopt").onclick = () => {
    const left = labels.filter(([key]) => !progress.answers[key]);
    const added = left.map(([, label]) => label).filter((label) => !allClasses().includes(label));
    for (const [key] of left) progress.rows[key] ??= pages.find((page) => page.rows[key]).rows[key];
    change(Object.fromEntries(left), [...new Set([...progress.added, ...added])]);
    finish();
    const next = PHOTOS.findIndex((photo) => answerOf(photo) === undefined);
    open(next < 0 ? PHOTOS.length : next);
  };
}

function onSearchKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") settle();
  else if (event.key === "Enter" && marked && !event.repeat) choose(marked);
  else if (step && search.value) {
    marked = options.at((options.indexOf(marked) + step) % options.length);
    showOptions(options, marked, choose);
  } else return;
  event.preventDefault();
}

function onDoubtKey(event) {
  const neighbour = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  document.activeElement[neighbour]?.focus();
  if (event.repeat) event.preventDefault();
}

function onKey(event) {
  const { key } = event;
  if (event.isComposing) return;
  if (find("#doubt").open) return onDoubtKey(event);
  const isCommand = (event.ctrlKey && !event.altKey) || event.metaKey;
  const isTyping = event.target === search;
  const moves = { ArrowLeft: () => open(progress.at - 1), ArrowRight: skip, Delete: clear, "/": () => search.focus() };
  const label = shortcuts().get(key);
  let act = null;
  if (isCommand) act = { s: save, z: !search.value && undo }[key.toLowerCase()];
  else if (isTyping) return onSearchKey(event);
  else if (key === "Backspace") act = undo;
  else if (isReviewing) act = ["Escape", "ArrowLeft"].includes(key) && (() => settle());
  else if (!event.altKey) act = moves[key] ?? (label && (() => answer(label)));
  if (act) {
    event.preventDefault();
    // A key that is held down must not label, skip or undo a whole row of photos.
    if (!event.repeat || key === "ArrowLeft") act();
  } else if (!isCommand && !isReviewing && /^(\S|Dead|Process)$/u.test(key)) search.focus();
}

const CLICKS = {
  save,
  undo,
  skip,
  clear,
  "save-now": save,
  copy: copyCommands,
  back: () => open(progress.at - 1),
  switch: () => settle(!isReviewing),
};
for (const [id, act] of Object.entries(CLICKS)) find(`#${id}`).onclick = () => act();
// A clicked button takes no focus, so that Enter or Space does not press it again for the next photo.
find("#choices").onmousedown = (event) => event.target.closest("button") && event.preventDefault();
// An enlarged picture shows no more than it has.
find("#photo").onload = ({ target }) =>
  target.style.setProperty("--most", `${Math.max(320, 3 * target.naturalWidth, 3 * target.naturalHeight)}px`);
search.oninput = offer;
addEventListener("keydown", onKey);
addEventListener("beforeunload", (event) => !isKept && unsavedCount() && event.preventDefault());
addEventListener("storage", (event) => {
  if (event.key !== STORE || !event.newValue) return;
  progress = JSON.parse(event.newValue); // The same page is open twice.
  show();
});

showFixedText();
offerEarlierLabels();
keep();
show();
