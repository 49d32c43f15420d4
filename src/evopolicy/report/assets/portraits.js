// What a policy does, and for whom. In the portraits' arrays, 0 is current practice and 1 the first policy.

const PORTRAITS = DATA.portraits;
const COLUMNS_SHOWN = 3;

function stackOf(shares, labels) {
  const part = (share, at) =>
    el(
      "div",
      { title: `${labels[at]}: ${percent(share)}`, style: { width: `${100 * share}%`, background: SERIES[at] } },
      share >= 0.2 && percent(share),
    );
  return el("div", { className: "stack" }, shares.map(part));
}

function meterOf(action, amount, usual) {
  const means = action.by_group.flat(2);
  const low = Math.min(0, ...means), high = Math.max(...means);
  const at = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;
  return el(
    "div",
    { className: "meter", title: `Mean ${figure(amount)}; current practice ${figure(usual)}` },
    el("div", { className: "fill", style: { width: at(amount) } }),
    el("div", { className: "tick", style: { left: `calc(${at(usual)} - 1px)` } }),
    el("span", {}, figure(amount, 3)),
  );
}

function showWhat(place) {
  const sides = [[POLICIES[place].id, place + 1, COLOURS.policy], [POLICIES[place].id === "practice" ? "As recorded" : "Practice", 0, "#b4bcc7"]];
  PORTRAITS.actions.forEach((action, index) => {
    const id = `what-${index}`;
    if (!byId(id)) byId("what").append(el("h3", { className: "note", style: { marginTop: "12px" } }, action.name), el("div", { id }));
    if (action.labels.length) {
      const rows = sides.map(([name, at]) => [name, stackOf(action.shares[at], action.labels)]);
      return fill(id, legendOf(action.labels), tableOf(null, rows, "bars"));
    }
    const step = action.edges[1] - action.edges[0], starts = action.edges.slice(0, -1);
    const traces = sides.map(([name, at, color]) => ({
      type: "bar",
      name: plain(`${name}, mean ${figure(action.by_group[at][0][0], 3)}`),
      x: starts.map((edge) => edge + step / 2),
      y: action.shares[at],
      hovertext: starts.map((edge, bin) => plain(`${name}: ${percent(action.shares[at][bin])} from ${figure(edge)}`)),
      hoverinfo: "text",
      marker: { color },
    }));
    byId(id).style.height = "190px";
    plot(id, traces, { xaxis: axis(""), yaxis: axis("share of rows", { tickformat: ".0%" }), bargap: 0.15 });
  });
}

function showWhom(place) {
  const telling = Object.entries(PORTRAITS.telling).map(([name, shares]) => [name, shares[place]]);
  const columns = telling.filter(([, share]) => share >= DATA.least_telling).sort((a, b) => b[1] - a[1]);
  const none = POLICIES[place].kind === "lottery" ? "It goes by lot, and no single column sets rows apart." : "No single column sets rows apart under this policy.";
  if (!columns.length) return fill("whom", el("p", {}, none));
  const cell = (action, group) => {
    const [own, usual] = [place + 1, 0].map((at) => action.by_group[at][group]);
    return action.labels.length ? stackOf(own, action.labels) : meterOf(action, own[0], usual[0]);
  };
  const heading = (name, share) =>
    el("tr", { className: "heading" }, el("th", { colSpan: PORTRAITS.actions.length + 1 }, name, el("span", { className: "note", style: { fontWeight: 400 } }, ` explains ${percent(share)} of the differences`)));
  const rowsOf = ([name, share]) => [
    heading(name, share),
    ...PORTRAITS.groups.flatMap(([column, label, size], group) =>
      column === name
        ? [[el("span", { title: `${percent(size)} of rows` }, label), ...PORTRAITS.actions.map((each) => cell(each, group))]]
        : [],
    ),
  ];
  const headings = ["", ...PORTRAITS.actions.map((each) => [each.name, each.labels.length ? legendOf(each.labels) : legendOf(["mean", "practice"], ["#b5cdf3", COLOURS.practice])])];
  const further = columns.slice(COLUMNS_SHOWN).flatMap(rowsOf);
  const open = byId("whom").querySelector("details")?.open;
  fill(
    "whom",
    tableOf(headings, columns.slice(0, COLUMNS_SHOWN).flatMap(rowsOf), "bars"),
    further.length > 0 && el("details", { open }, el("summary", { className: "note" }, "Further columns"), tableOf(null, further, "bars")),
  );
}
