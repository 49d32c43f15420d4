const RUN = DATA.run;
const HISTORY = DATA.history;
const LINES = HISTORY.generation.length > 1 ? "lines" : "markers";

function targetLine() {
  if (RUN.target === null) return [];
  const line = { color: "#177a4c", width: 1, dash: "dash" };
  const label = { text: "target", textposition: "start", yanchor: "top", font: { size: 11, color: line.color } };
  return [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: RUN.target, y1: RUN.target, line, label }];
}

function drawSearch() {
  const over = (name, more) => ({ name, x: HISTORY.generation, y: HISTORY[name], mode: LINES, hoverinfo: "x+y+name", ...more });
  const positive = [...HISTORY.best, ...HISTORY.median].filter((each) => each !== null);
  const type = Math.min(...positive) > 0 && Math.max(...positive) > 300 * Math.min(...positive) ? "log" : "linear";
  const traces = [over("best"), ...(RUN.learning ? [] : [over("median", { line: { color: COLOURS.practice } })])];
  const shapes = RUN.learning ? [] : targetLine();
  plot("fitness", traces, { xaxis: axis("generation"), yaxis: axis("fitness", { type, ...(type === "log" && { dtick: 1 }) }), shapes });
  if (!DATA.plots.includes("size")) return;
  plot("size", [over("neurons", { line: { shape: "hv" } })], { xaxis: axis("generation"), yaxis: axis("neurons", { rangemode: "tozero" }) });

  const { generation, members } = DATA.species;
  const stacked = LINES === "lines" ? { stackgroup: "all", mode: "lines", line: { width: 0.5 } } : { type: "bar" };
  const species = Object.entries(members).map(([name, y]) => ({ name, x: generation, y, hoverinfo: "x+y+name", ...stacked }));
  plot("species", species, { xaxis: axis("generation"), yaxis: axis("members"), showlegend: false, barmode: "stack" });
}

function drawFront() {
  const several = RUN.policies[0].objectives.length > 1;
  const points = {
    x: RUN.policies.map((each) => (several ? each.objectives[1] : each.connections)),
    y: RUN.policies.map((each) => each.fitness),
    text: RUN.policies.map((each) => plain(`${each.id}: ${each.neurons} neurons, ${each.connections} connections`)),
    mode: "markers",
    marker: { size: 9 },
    hoverinfo: "x+y+text",
  };
  plot("front", [points], { xaxis: axis(several ? "second objective" : "connections"), yaxis: axis("fitness"), shapes: targetLine() });
}

function drawEpisodes({ history }) {
  const purposes = { random: ["Random actions", COLOURS.practice], explore: ["Exploring", SERIES[1]], check: ["Checking the policy", COLOURS.policy] };
  const numbered = history.map((episode, at) => ({ ...episode, number: at + 1 }));
  const trace = (episodes, look) => ({ x: episodes.map((each) => each.number), y: episodes.map((each) => each.reward), ...look });
  const traces = Object.entries(purposes).map(([purpose, [name, color]]) => {
    const own = numbered.filter((each) => each.purpose === purpose);
    const text = own.map((each) => `round ${each.round}, ${figure(each.steps)} steps`);
    return trace(own, { name, text, mode: "markers", marker: { color, size: 8 }, hoverinfo: "x+y+text" });
  });
  const path = trace(numbered, { mode: "lines", line: { color: "#d5dbe3", width: 1 }, showlegend: false, hoverinfo: "skip" });
  plot("episodes", [path, ...traces], { xaxis: axis("real episode"), yaxis: axis("reward"), shapes: targetLine() });
}

if (DATA.network) drawNetwork("network", DATA.network);
if (DATA.replay) showReplay(DATA.replay);
if (RUN.learning) drawEpisodes(RUN.learning);
if (DATA.plots.includes("front")) drawFront();
if (DATA.plots.includes("fitness")) drawSearch();
