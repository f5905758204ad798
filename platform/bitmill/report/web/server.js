// The server's answers. A page asks for them while it is built, and is built again when they arrive or change.

const MILLISECONDS_BETWEEN_REFRESHES = 2000;
const MOST_KEPT_ANSWERS = 20;

const server = {
  isReachable: true,
  answers: new Map(),
  wanted: new Set(),
  shown: new Set(),

  // Returns the answer's `data`, or its `problem`, or neither at first. While only the `options` have
  // changed, the earlier data stays, and is marked `isOutdated`.
  ask(route, subject = {}, options = []) {
    const name = `${route}?${new URLSearchParams(subject)}`;
    const url = `api/${name}&${new URLSearchParams(options)}`;
    const answer = this.answers.get(name) ?? {};
    this.answers.delete(name);
    this.answers.set(name, answer);
    if (this.answers.size > MOST_KEPT_ANSWERS) this.answers.delete(this.answers.keys().next().value);
    if (answer.url !== url || !this.shown.has(answer)) {
      Object.assign(answer, { isOutdated: answer.url !== url, url });
      this.shown.add(answer);
      this.load(answer);
    }
    this.wanted.add(answer);
    return answer;
  },

  // Only what `page` asks for is kept fresh.
  build(page) {
    this.wanted = new Set();
    const nodes = page();
    this.shown = this.wanted;
    return nodes;
  },

  async load(answer) {
    const [url, turn, wasReachable] = [answer.url, (answer.turn = Symbol()), this.isReachable];
    let response, text;
    try {
      response = await fetch(url);
      text = await response.text();
    } catch {
      this.isReachable = false;
      return wasReachable && render();
    }
    this.isReachable = true;
    if (answer.turn !== turn || (text === answer.text && wasReachable && !answer.isOutdated)) return;
    const content = JSON.parse(text);
    const result = response.ok ? { data: content, problem: null } : { data: null, problem: content.error };
    Object.assign(answer, result, { text, isMissing: response.status === 404, isOutdated: false });
    render();
  },

  async keepFresh() {
    await new Promise((done) => setTimeout(done, MILLISECONDS_BETWEEN_REFRESHES));
    if (!document.hidden) await Promise.allSettled([...this.shown].map((answer) => this.load(answer)));
    this.keepFresh();
  },
};
