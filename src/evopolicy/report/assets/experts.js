// The experts that a run started from, and the other ways to combine them.

function showExperts() {
  const rows = RUN.experts.map((each) =>
    each.predicted
      ? [[each.name, each.faults.map((fault) => el("small", {}, fault))], percent(each.fidelity), percent(each.contribution), gainCell(each.gain[RUN.main], RUN.main)]
      : [[each.name, el("small", {}, `Left out. ${each.failure}`)], "–", "–", "–"],
  );
  fill("experts", tableOf(["Expert", "Fidelity", "Contribution", `Held-out gain in ${RUN.main}`], rows));
  byId("methods-card").hidden = !RUN.methods;
  const [across] = OTHERS, order = (a, b) => a[across] - b[across];
  const traces = Object.entries(RUN.methods ?? {}).reverse().map(([name, { front }]) => ({
    name: name === "experts" ? "distilled experts" : name,
    x: front.toSorted(order).map((each) => (across === undefined ? name : each[across])),
    y: front.toSorted(order).map((each) => each[RUN.main]),
    mode: OTHERS.length === 1 && name !== "experts" ? "lines+markers" : "markers",
    marker: { size: name === "experts" ? 10 : 4 },
    hoverinfo: "x+y+name",
  }));
  plot("methods", traces, { xaxis: axis(across === undefined ? "" : titleOf(across)), yaxis: axis(titleOf(RUN.main)) });
}
