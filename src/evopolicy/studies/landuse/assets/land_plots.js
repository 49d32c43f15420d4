// The front and the map, for both the report and the scratchpad.
const { run, lat, lon } = DATA;
const policyOf = (id) => run.policies.find((own) => own.id === id);
const describePolicy = (id) => `${id}: ${percent(policyOf(id).predicted.change)} of the land changed, ${signed(policyOf(id).predicted.ELUC)} tC/ha`;

function drawFront(chosen, onClick) {
  const hovertemplate = "%{y:.2f} tC/ha at %{x:.1%}<extra></extra>";
  const curve = (name, line) => {
    const points = run.methods[name].points.toSorted((a, b) => a[1] - b[1]);
    // With a third objective the optimum is a surface, and shows as dots.
    const mode = run.objectives.length > 2 && name === "per-cell optimum" ? "markers" : "lines";
    return { x: points.map((point) => point[1]), y: points.map((point) => point[0]), name, mode, line, marker: { size: 2, color: line.color }, hovertemplate };
  };
  const dots = (policies, more) => ({
    x: policies.map((own) => own.predicted.change), y: policies.map((own) => own.predicted.ELUC),
    customdata: policies.map(({ id }) => id), mode: "markers", hovertemplate, ...more,
  });
  plot("front", [
    curve("Even", { color: SERIES[3], width: 1.5 }),
    curve("Perfect", { color: SERIES[2], width: 1.5 }),
    dots(run.policies, { name: "evolved", marker: { color: COLOURS.faint, size: 7 } }),
    curve("per-cell optimum", { color: COLOURS.ink, width: 1, dash: "dot" }),
    dots([policyOf(chosen)], { showlegend: false, marker: { color: COLOURS.policy, size: 12 } }),
  ], { xaxis: axis("land changed", { tickformat: ".0%" }), yaxis: axis("ELUC, tC/ha") }, onClick);
}

function drawMap({ change, ELUC }, cell, onClick) {
  const colours = { colorscale: [[0, "#dde2e8"], [0.3, "#6fbf8f"], [1, "#0b4f2f"]], cmin: 0, cmax: 1 };
  const order = change.map((_, at) => at).sort((a, b) => change[a] - change[b]), pick = (values) => order.map((at) => values[at]);
  plot("map", [
    {
      x: pick(lon), y: pick(lat), text: pick(ELUC), customdata: order, mode: "markers",
      marker: { color: pick(change), size: 4, symbol: "square", ...colours, colorbar: { thickness: 10, tickformat: ".0%", outlinewidth: 0 } },
      hovertemplate: "%{y:.2f}°, %{x:.2f}°<br>%{marker.color:.0%} changed, %{text} tC/ha<extra></extra>",
    },
    { x: [lon[cell]], y: [lat[cell]], mode: "markers", hoverinfo: "skip", marker: { color: COLOURS.yours, size: 14, symbol: "circle-open", line: { width: 3 } } },
  ], { showlegend: false, xaxis: axis("", { zeroline: false, ticksuffix: "°" }), yaxis: axis("", { zeroline: false, ticksuffix: "°", scaleanchor: "x" }) }, onClick);
}
