function showPolicy() {
  drawFront(byId("policy").value);
  drawMap(DATA.maps[byId("policy").value]);
}

function showConversions() {
  const uses = (end) => [...new Set(run.conversions.map((row) => row[end]))].sort();
  const emitted = (from, to) => run.conversions.find((row) => row.from === from && row.to === to)?.[byId("model").value];
  fill("conversions", tableOf(["", ...uses("to")], uses("from").map((from) =>
    [from, ...uses("to").map((to) => (from === to ? "" : signed(emitted(from, to))))])));
}

fill("policy", Object.keys(DATA.maps).map((id) => el("option", { value: id, selected: id === DATA.usual }, describePolicy(id))));
fill("errors", tableOf(Object.keys(run.errors[0]), run.errors.map((row) => Object.values(row).map((cell) => cell.toFixed?.(3) ?? cell))));
byId("policy").onchange = showPolicy;
byId("model").onchange = showConversions;
showPolicy();
showConversions();
