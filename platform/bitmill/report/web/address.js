// The whole view lives in the address: `#page/key?choice=value`. The page is a function of that and of its data.

const address = {
  get path() {
    const path = location.hash.slice(1).split("?")[0];
    try {
      return decodeURIComponent(path);
    } catch {
      return path;
    }
  },
  get choices() {
    return new URLSearchParams(location.hash.split("?").slice(1).join("?"));
  },
  get(name) {
    return this.choices.get(name) ?? "";
  },
  // An empty value is the default, and a list gives a name several values.
  set(changes) {
    const choices = this.choices;
    for (const [name, value] of Object.entries(changes)) {
      choices.delete(name);
      for (const each of [value].flat()) if (each) choices.append(name, each);
    }
    history.replaceState(history.state, "", linkTo(this.path, choices));
    render();
  },
};

function linkTo(path, choices = {}) {
  const query = String(new URLSearchParams(choices));
  return `#${path.split("/").map(encodeURIComponent).join("/")}${query && "?"}${query}`;
}

let render = () => {};

// `page` returns the elements to show. It is called again after every change.
function mount(page) {
  render = () => {
    const focused = document.activeElement;
    patch(byId("view"), page());
    if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // Its row has moved.
    fitTables();
    drawCharts();
  };
  addEventListener("resize", render);
  addEventListener("hashchange", render);
  render();
}
