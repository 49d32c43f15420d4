const { run } = DATA;
const names = run.interventions.map(({ name }) => name.replace("_", " "));
const fixed = (number, digits) => number.toFixed(digits).replace(/^-/, "−");

function dots(points, name, marker, text) {
  const x = points.map((point) => point.stringency), y = points.map((point) => point.daily);
  return { x, y, name, marker, text, mode: "markers", hovertemplate: `${text ? "%{text}<br>" : ""}%{y:.3r} at %{x:.3r}<extra></extra>` };
}
const expertDots = (experts, ...look) => dots(experts.map((own) => own.predicted), ...look, experts.map((own) => plain(own.name)));

plot("front", [
  expertDots(run.experts.slice(10), "experts", { color: SERIES[2], symbol: "circle-open", size: 8 }),
  expertDots(run.experts.slice(0, 10), "blind greedy", { color: SERIES[3], symbol: "square-open", size: 8 }),
  dots(run.methods["evolution alone"].points, "evolution alone", { color: SERIES[1], size: 4 }),
  dots(run.methods.RHEA.points, "RHEA", { color: COLOURS.policy, size: 5 }, run.policies.map(({ id }) => id)),
  dots(run.methods["real schedules"].points, "real", { color: COLOURS.ink, symbol: "diamond", size: 11 }),
], { xaxis: axis("mean daily stringency"), yaxis: axis(`${run.outcome} a day per 100,000`, { rangemode: "tozero" }) });

fill("metrics", tableOf(["", "HV", "HVI", "DR", "MCR", "RUN", "REM"], Object.entries(run.methods).map(([name, own]) =>
  [name, fixed(own.hypervolume, 3), fixed(own.hvi, 3), ...[own.dr, own.mcr, own.run, own.rem].map(percent)])));

fill("schedules", tableOf(["", ...Object.keys(run.schedules.RHEA)], Object.entries(run.schedules).map(([name, own]) =>
  [name, ...Object.values(own).map((value) => fixed(value, 2))])));

plot("averted", [{ type: "bar", orientation: "h", y: names, x: run.interventions.map((own) => own.averted), hovertemplate: "%{x:.0%}<extra></extra>" }],
  { xaxis: axis("", { tickformat: ".0%" }), yaxis: axis("", { autorange: "reversed", ticksuffix: " " }) });

plot("use", [{
  type: "heatmap", x: run.policies.map(({ id }) => id), y: names.map((name) => name.slice(0, 2)), zmin: 0, zmax: 1,
  z: names.map((_, measure) => run.policies.map((own) => own.use[measure])), colorscale: [[0, "#f4f6f9"], [1, COLOURS.policy]],
  colorbar: { thickness: 10, tickformat: ".0%", outlinewidth: 0 }, ygap: 2, hovertemplate: "%{y} in %{x}: %{z:.0%}<extra></extra>",
}], { xaxis: axis("prescriptors, from lax to strict", { nticks: 8, showgrid: false }), yaxis: axis("", { autorange: "reversed", showgrid: false }) });

fill("contributions", tableOf(["expert", "kind", "a day per 100,000", "stringency", "once distilled", "contribution"],
  run.experts.toSorted((a, b) => b.contribution - a.contribution).map((own) => [
    own.name, own.stand_in ? "stand-in" : "from a file", figure(own.predicted.daily, 3), fixed(own.predicted.stringency, 1),
    `${figure(own.distilled.daily, 3)} at ${fixed(own.distilled.stringency, 1)}`, percent(own.contribution),
  ])));
