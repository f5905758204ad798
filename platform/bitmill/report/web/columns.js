// Choosing the settings that the table of runs shows. The choice is in the address; the panel's own state is not.

const columnChooser = {
  isOpen: false,
  sought: "",

  change(state) {
    Object.assign(this, state);
    render();
  },

  button() {
    const onclick = () => this.change({ isOpen: !this.isOpen, sought: "" });
    return el("button.opener", { id: "columns", "aria-expanded": this.isOpen, "aria-controls": "chooser", onclick }, "Columns");
  },

  panel(table) {
    if (!this.isOpen) return null;
    const [shown, usual, needed] = [table.settingKeys(), table.usualKeys(), table.filteredKeys()];
    const toggle = (key) => {
      const [added, hidden] = ["column", "hide"].map((name) => address.choices.getAll(name).filter((each) => each !== key));
      if (!shown.includes(key) && !usual.includes(key)) added.push(key);
      if (shown.includes(key) && usual.includes(key)) hidden.push(key);
      address.set({ column: added, hide: hidden });
    };
    const box = (key) => {
      const disabled = needed.includes(key);
      const input = el("input", { type: "checkbox", checked: shown.includes(key), disabled, onchange: () => toggle(key) });
      return el("label", { key, title: disabled && "The filter names it." }, input, key);
    };
    const found = table.keys.filter((key) => fold(key).includes(fold(this.sought.trim())));
    const part = (title, keys) => keys.length > 0 && el("", { key: title }, el("h3", {}, title), el(".keys", {}, keys.map(box)));
    const onkeydown = (event) => {
      if (event.key !== "Escape") return;
      byId("columns").focus();
      this.change({ isOpen: false });
    };
    const oninput = (event) => this.change({ sought: event.target.value });
    return el(
      ".chooser",
      { id: "chooser", role: "group", "aria-label": "Settings to show", onkeydown },
      el("input.search", { type: "search", value: this.sought, placeholder: "Find a setting", "aria-label": "Find a setting", oninput }),
      part("Settings that differ", found.filter((key) => table.differingKeys.includes(key))),
      part("Other settings", found.filter((key) => !table.differingKeys.includes(key))),
      !found.length && note("No setting has that in its name."),
    );
  },
};

addEventListener("hashchange", () => (columnChooser.isOpen = false));
