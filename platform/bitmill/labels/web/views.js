// What the page shows. Names are only ever set as text.

const find = (selector) => document.querySelector(selector);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const quoted = (name) => `“${name}”`;
const [PHOTOS_BEFORE, PHOTOS_AFTER] = [2, 12];
const MOST_IN_A_COLUMN = 12;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** By key. A class that is a digit has its own, and among longer numbers a digit begins a search. */
function shortcuts() {
  const classes = allClasses().filter((name) => name !== PAGE.noClass);
  const keys = new Map(PAGE.noClass ? [["?", PAGE.noClass]] : []);
  if (classes.some((name) => /^\d[\d.,]+$/.test(name))) return keys;
  const isDigit = (name) => /^\d$/.test(name);
  for (const digit of classes.filter(isDigit)) keys.set(digit, digit);
  const free = [..."1234567890"].filter((digit) => !keys.has(digit));
  classes.filter((name) => !isDigit(name)).slice(0, free.length).forEach((name, place) => keys.set(free[place], name));
  return keys;
}

function photosByAnswer() {
  const groups = new Map([...allClasses(), "", undefined].map((answer) => [answer, []]));
  for (const photo of PHOTOS) groups.get(answerOf(photo))?.push(photo);
  return groups;
}

function showHeader(isReviewing) {
  const labelled = PHOTOS.filter(answerOf).length;
  const skipped = PHOTOS.filter((photo) => answerOf(photo) === "").length;
  const [done, all] = [labelled, PHOTOS.length].map((number) => number.toLocaleString("en"));
  find("#count").replaceChildren(element("b", {}, `${done} of ${all}`), ` labelled${skipped ? `, ${skipped} skipped` : ""}`);
  find("#bar").style.width = `${(100 * labelled) / PHOTOS.length}%`;
  find("#switch").textContent = isReviewing ? "Label" : "Review";
  find("#save").disabled = !unsavedCount() && !progress.saves;
  find("#save").classList.toggle("primary", unsavedCount() > 0);
  find("#unkept").hidden = isKept;
}

function tile(photo, caption, open) {
  const title = `Row ${photo.row}: ${photo.path}`;
  const button = element("button", { className: "tile", title, onclick: () => open(photo.index) });
  button.append(element("img", { alt: title }), element("span", {}, caption));
  return button;
}

function showPhoto(open) {
  const photo = PHOTOS[progress.at];
  find("#photo").src = photo.picture;
  find("#answer").hidden = !answerOf(photo);
  find("#answer span").textContent = answerOf(photo) ?? "";
  find("#place").textContent = `Row ${photo.row}`;
  find("#original").textContent = photo.path;
  find("#original").href = photo.path.split("/").map(encodeURIComponent).join("/");
  const near = PHOTOS.slice(Math.max(0, photo.index - PHOTOS_BEFORE), photo.index + PHOTOS_AFTER);
  const tiles = near.map((each) => {
    const button = tile(each, answerOf(each) === "" ? "skipped" : answerOf(each), open);
    button.firstChild.src = each.picture;
    button.classList.toggle("labelled", Boolean(answerOf(each)));
    return Object.assign(button, { tabIndex: -1, ariaCurrent: String(each === photo) });
  });
  find("#strip").replaceChildren(...tiles);
  find("#skip span").textContent = answerOf(photo) ? "Next" : "Skip";
  find("#back").disabled = photo.index === 0;
  find("#undo").disabled = !progress.undoable.length;
}

/** An option has a `name`, and `isNew` if no class has that yet. Enter takes the `marked` one. */
function showOptions(options, marked, choose) {
  const [groups, isSearching] = [photosByAnswer(), Boolean(find("#search").value)];
  const keys = new Map([...shortcuts()].map(([key, name]) => [name, key]));
  const focused = [...find("#classes").children].indexOf(document.activeElement);
  const buttons = options.map((option) => {
    const key = isSearching ? option === marked && "↵" : keys.get(option.name);
    const count = option.isNew ? 0 : groups.get(option.name).length;
    return element(
      "button",
      {
        className: [option.isNew && "new", option === marked && "marked", option.name === PAGE.noClass && "none"].filter(Boolean).join(" "),
        ariaPressed: String(!option.isNew && option.name === answerOf(PHOTOS[progress.at])),
        onclick: () => choose(option),
      },
      element("kbd", { className: key ? "" : "blank" }, key),
      element("span", {}, option.isNew ? `New class ${quoted(option.name)}` : option.name),
      count && element("small", { ariaHidden: "true" }, String(count)),
    );
  });
  find("#labelling").classList.toggle("many", allClasses().length > MOST_IN_A_COLUMN);
  find("#classes").replaceChildren(...buttons);
  buttons[focused]?.focus();
  find("#classes .marked")?.scrollIntoView({ block: "nearest" });
}

function showDoubt(title, choices) {
  const buttons = choices.map(([text, act], place) => {
    const onclick = () => {
      find("#doubt").close();
      act();
    };
    return element("button", { className: place ? "" : "primary", onclick }, text);
  });
  find("#doubt h2").textContent = title;
  find("#doubt div").replaceChildren(...buttons);
  find("#doubt").showModal();
}

// Thousands of pictures would take seconds to decode, so each waits until it is scrolled to.
const pictureOf = new WeakMap();
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      target.src = pictureOf.get(target);
      watcher.unobserve(target);
    }
  },
  { rootMargin: "400px" },
);

function showGroups(open) {
  watcher.disconnect();
  const groups = [...photosByAnswer()].filter(([, photos]) => photos.length);
  const sections = groups.map(([answer, photos]) => {
    const tiles = element("div", { className: "tiles" });
    for (const photo of photos) {
      const picture = tiles.appendChild(tile(photo, `Row ${photo.row}`, open)).firstChild;
      pictureOf.set(picture, photo.picture);
      watcher.observe(picture);
    }
    const title = answer || element("i", {}, answer === "" ? "Skipped" : "Not yet labelled");
    return element("section", { className: "card" }, element("h3", {}, title, element("small", {}, String(photos.length))), tiles);
  });
  find("#groups").replaceChildren(...sections);
}

function showNextSteps() {
  const [unsaved, labels] = [unsavedCount(), labelsOf(progress.answers).length];
  const isSaved = progress.saves > 0 && !unsaved;
  const code = (text) => element("code", {}, text);
  const [title, ...state] = isSaved
    ? [
        `Saved ${counted(labels, "label")}`,
        "bitmill finds ", code(savedName()), " in your Downloads folder, and adds its labels to ", code(PAGE.sheet.name),
        ". If the file went elsewhere, or this is another device, move it into ", code(PAGE.sheet.folder),
        PAGE.commands.length ? ". Next, in a terminal:" : ". Next, repeat the search.",
      ]
    : unsaved
      ? [`${counted(unsaved, progress.saves ? "change" : "label")} to save`, "A slip stands out among its class below. Pick a photo to change its label."]
      : ["No labels yet", "Pick a photo to begin."];
  find("#next h2").textContent = title;
  find("#next").classList.toggle("saved", isSaved);
  find("#state").replaceChildren(...state);
  find("#save-now").hidden = !unsaved;
  find("#steps").hidden = !isSaved || !PAGE.commands.length;
  find("#commands pre").textContent = PAGE.commands.join("\n");
  find("#copy").textContent = "Copy";
}

function showFixedText() {
  find("#sheet-name").textContent = PAGE.sheet.name;
  find("#search").placeholder = PAGE.noClass ? "Type to find a class" : "Type a class, known or new";
  find("#later").textContent = "If you label more, save again and repeat the last line.";
  find("#other-way").textContent =
    `A spreadsheet works too: write each class into its row of ${PAGE.sheet.name}, and save it as “CSV UTF-8” or as a workbook. ` +
    (PAGE.noClass ? `If a photo shows none of the classes, write ${quoted(PAGE.noClass)}. ` : "") +
    "A photo without a label stays unlabelled.";
}
