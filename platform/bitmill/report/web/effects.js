// What matters in a sweep: each key's effect, the score against each key, and parallel coordinates.

const MOST_LINES = 300;
const MOST_TICKED_VALUES = 6;
const BLUE = "#3b76f0";
const SHADES = [`${NEUTRAL}70`, `${BLUE}40`, `${BLUE}80`, BLUE, "#ea580c"]; // Unranked, then the thirds from the worst, and the first.
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function effectsTable(key, { effects, is_cost, is_descending }) {
  const [best, worst] = !is_cost ? ["best", "worst"] : is_descending ? ["highest", "lowest"] : ["lowest", "highest"];
  const longest = extent(effects.map((each) => each.size + each.margin))[1] || 1;
  const percent = (value) => `${(100 * Math.max(0, value)) / longest}%`;
  const isShown = (effect) => effect.margin !== null && effect.size > effect.margin;
  const drawing = (effect) =>
    el(
      "span.effect",
      {},
      el("span.size", { style: `width: ${percent(effect.size)}`, "data-kind": isShown(effect) ? "shown" : "" }),
      effect.margin !== null &&
        el("span.whisker", { style: `left: ${percent(effect.size - effect.margin)}; right: ${percent(longest - effect.size - effect.margin)}` }),
    );
  const columns = [
    { key: "key", title: "key", kind: "name", value: (effect) => effect.key },
    { key: "size", title: "effect", kind: "number", startsHigh: true, value: (effect) => effect.size, cell: (effect) => withMargin(effect.text) },
    { key: "drawing", title: "", kind: "drawing", cell: drawing },
    { key: "verdict", title: "verdict", cell: (effect) => (isShown(effect) ? pill("matters", "better") : pill("cannot tell")) },
    { key: "best", title: `${best} on average`, kind: "text", cell: (effect) => effect.best },
    { key: "worst", title: `${worst} on average`, kind: "text", cell: (effect) => effect.worst },
  ];
  return dataTable(`${key}effects.`, columns, effects, (effect) => ({ key: effect.key }));
}

function keyChart(key, data, axis) {
  const hover = (place, score) => `${plain(data.labels[place])}<br>${formatScore(data.metric, score)}`;
  const dots = (scores, marker) => ({
    x: scores.flatMap((own, place) => own.map(() => axis.values[place])),
    y: scores.flat(),
    text: scores.flatMap((own, place) => own.map((score) => hover(place, score))),
    hovertemplate: "%{text}<extra></extra>",
    mode: "markers",
    cliponaxis: false,
    marker,
  });
  const seeds = dots(data.seeds.map((own) => (own.length > 1 ? own : [])), { color: NEUTRAL, size: 5, opacity: 0.7 });
  const means = dots(data.scores.map((score) => [score]), { color: BLUE, size: 9, opacity: 0.85 });
  const distinct = [...new Set(axis.values)];
  const ticks = distinct.length <= MOST_TICKED_VALUES ? { tickvals: distinct, ticktext: distinct.map(formatNumber) } : { format: formatNumber };
  const values = axis.names
    ? { tickvals: [...axis.names.keys()], ticktext: axis.names.map((name) => plain(shorten(name, 22))), range: [-0.5, axis.names.length - 0.5], showgrid: false }
    : { type: axis.is_log ? "log" : "linear", range: paddedRange(axis.values.map(axis.is_log ? Math.log10 : Number), 0.12), ...ticks };
  return chart(`${key}by.${axis.key}`, [seeds, means], { title: axis.key, ...values }, scoreAxis(data.metric, data.seeds.flat(), data.title));
}

// Plotly's own parallel coordinates need WebGL and `eval`, which the page's policy forbids.
function parallelChart(key, data) {
  const { outcomes } = data;
  const axes = [...data.axes, { key: data.metric, values: outcomes.map((each) => each.score), isScore: true }].map((axis) => {
    const scale = axis.is_log ? Math.log10 : (value) => value;
    const [low, high] = extent(axis.values.map(scale));
    const distinct = [...new Set(axis.values)];
    const ticks = axis.names || (distinct.length <= MOST_TICKED_VALUES && !axis.isScore) ? distinct : ticksOf({ type: axis.is_log && "log", range: [low, high] });
    const name = (value) => axis.names?.[value] ?? (axis.isScore ? formatScore(data.metric, value) : formatNumber(value));
    return { ...axis, ticks, name, height: (value) => (high > low ? (scale(value) - low) / (high - low) : 0.5) };
  });
  const order = [...outcomes.keys()].sort((a, b) => outcomes[a].row - outcomes[b].row).slice(0, MOST_LINES);
  const ranked = order.filter((place) => outcomes[place].rank).length;
  const shade = ({ rank }) => (!rank ? 0 : rank === 1 ? 4 : 3 - Math.floor((3 * (rank - 1)) / ranked));
  const traces = SHADES.map((color, level) => {
    const places = order.filter((place) => shade(outcomes[place]) === level);
    const along = (value) => places.flatMap((place) => [...axes.map((axis, at) => value(place, axis, at)), null]);
    return {
      x: along((_, __, at) => at),
      y: along((place, axis) => axis.height(axis.values[place])),
      text: along((place) => `${plain(data.labels[place])}<br>${formatScore(data.metric, outcomes[place].score)}`),
      hovertemplate: "%{text}<extra></extra>",
      mode: "lines",
      line: { color, width: level === 4 ? 2.6 : 1.4 },
    };
  });
  const isLast = (at) => at === axes.length - 1;
  const annotations = axes.flatMap((axis, at) =>
    axis.ticks.slice(0, 16).map((value) => ({
      x: at,
      y: axis.height(value),
      text: plain(shorten(axis.name(value), 24)),
      showarrow: false,
      xanchor: "left",
      yanchor: isLast(at) ? "middle" : "bottom",
      xshift: 2,
      font: { size: 11 },
    })),
  );
  const shapes = axes.map((_, at) => ({ type: "line", x0: at, x1: at, y0: 0, y1: 1, line: { color: NEUTRAL, width: 1 } }));
  const ticktext = axes.map((axis) => plain(shorten(axis.key, 32)).replace(/^(?=.{14})(.*\.| ?\S+ )/, "$1<br>"));
  const xaxis = { tickvals: [...axes.keys()], ticktext, range: [-0.02, axes.length - 0.98], showgrid: false, fixedrange: true };
  const yaxis = { visible: false, range: [-0.04, 1.08], fixedrange: true };
  return chart(`${key}Parallel coordinates`, traces, xaxis, yaxis, { annotations, shapes, margin: { l: 36, r: 56, t: 6, b: 44 } });
}

function effectsCards(key, data) {
  const cut = data.scores.length > MOST_LINES ? ` Only the first ${MOST_LINES} are drawn.` : "";
  const grey = data.outcomes.some((each) => !each.rank) ? " Grey lines are unfinished, and end at their best score so far." : "";
  return [
    card(
      `What moves ${data.title}`,
      null,
      data.effects.length > 0 && effectsTable(key, data),
      notes(data.notes),
      el(".charts", {}, data.axes.map((axis) => keyChart(key, data, axis))),
      note("Each blue dot is a setting.", data.seeds.some((own) => own.length > 1) && " The grey dots are its seeds."),
    ),
    data.axes.length > 1 &&
      card("Parallel coordinates", null, parallelChart(key, data), note(`A line for each setting. The table's first is orange, and the stronger the blue, the better the rank.${grey}${cut}`)),
  ];
}
