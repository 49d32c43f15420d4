// The front of a table's run, for the report and the scratchpad.

const RUN = DATA.run;
const POLICIES = RUN.policies;
const OTHERS = RUN.objectives.map((each) => each.name).filter((name) => name !== RUN.main);
const TESTED = RUN.tested ?? RUN.recommended;
const BASELINES = { practice: "Current practice", untargeted: "Untargeted action" };
const FIRST_PLACE = POLICIES.findIndex((each) => each.id === (RUN.recommended ?? TESTED ?? POLICIES.at(-1).id));

// The rules that are offered for a network stand beside the front, not on it. So does current practice.
const isOffered = (policy) => policy.id === RUN.rules?.policy && policy.id !== RUN.rules.of;
const senseOf = (name) => (RUN.objectives.find((each) => each.name === name).sense === "maximize" ? 1 : -1);
const titleOf = (name) => `${name} (${senseOf(name) > 0 ? "higher" : "lower"} is better)`;
const gainText = (gain) => (gain ? `${signed(gain.value)} (${signed(gain.low)} to ${signed(gain.high)})` : "cannot tell");

function whiskers(gains, colour) {
  const [array, arrayminus] = [(g) => g.high - g.value, (g) => g.value - g.low].map((reach) => gains.map(reach));
  return { array, arrayminus, color: colour, thickness: 1.5, width: 0 };
}

// The constants that no blend of two others beats: giving them out at random reaches the line through them.
function untargetedLine(across) {
  const points = RUN.constants.map((each) => [-senseOf(across) * each[across], senseOf(RUN.main) * each[RUN.main], each]);
  const hull = [];
  for (const point of points.sort((a, b) => a[0] - b[0] || b[1] - a[1])) {
    if (hull.length && point[1] <= hull.at(-1)[1]) continue;
    const slopeFrom = (other) => (point[1] - other[1]) / (point[0] - other[0]);
    while (hull.length > 1 && slopeFrom(hull.at(-1)) >= slopeFrom(hull.at(-2))) hull.pop();
    hull.push(point);
  }
  return hull.map((point) => point[2]);
}

// `across` is the objective on the x axis; with a single objective there is none, and names stand there.
function drawFront(id, across, place, choose, compact = false) {
  const main = RUN.main, flat = OTHERS.length < 2;
  const xOf = (name, means) => (across === undefined ? plain(name) : means[across]);
  const gainOf = (policy) => policy.against.practice[main];
  const heldOut = (policy) => RUN.practice[main] + gainOf(policy).value;
  const policies = (some, yOf, look) => ({
    x: some.map((each) => xOf(each.id, each.predicted)),
    y: some.map(yOf),
    customdata: some.map((each) => POLICIES.indexOf(each)),
    text: some.map((each) => plain(`${each.id}: ${main} ${gainText(gainOf(each))} against practice`)),
    hoverinfo: "text",
    mode: "markers",
    ...look,
  });
  const references = (name, named, look) => ({
    name,
    x: named.map(([label, means]) => xOf(label, means)),
    y: named.map(([, means]) => means[main]),
    text: named.map(([label, means]) => plain(`${label}: ${main} ${figure(means[main])}`)),
    hoverinfo: "text",
    mode: "markers",
    ...look,
  });
  const measured = compact ? [] : POLICIES.filter(gainOf);
  const blended = across !== undefined && flat;
  const constants = (blended ? untargetedLine(across) : RUN.constants).map((each) => ["One action for all", each]);
  const chosen = POLICIES[place], chosenY = measured.includes(chosen) ? heldOut : (each) => each.predicted[main];
  const traces = [
    policies(measured, heldOut, {
      name: "Held-out value, 95%",
      marker: { color: COLOURS.policy, size: 7 },
      error_y: whiskers(measured.map(gainOf), COLOURS.faint),
    }),
    policies(POLICIES.filter((each) => !blended || !(isOffered(each) || each.id === "practice")), (each) => each.predicted[main], {
      name: "Predicted",
      mode: blended ? "lines+markers" : "markers",
      marker: { color: compact ? COLOURS.policy : COLOURS.ink, size: compact || !blended ? 5 : 3 },
      line: { color: compact ? COLOURS.faint : COLOURS.ink, width: 1 },
    }),
    policies(blended ? POLICIES.filter(isOffered) : [], (each) => each.predicted[main], {
      name: "Rules, predicted",
      marker: { color: SERIES[1], size: 11, symbol: "star" },
    }),
    references("Untargeted", compact ? [] : constants, {
      mode: blended ? "lines+markers" : "markers",
      marker: { color: COLOURS.practice, size: 7, symbol: "square-open" },
      line: { color: COLOURS.practice, width: 1, dash: "dot" },
    }),
    references(RUN.update ? "Previous policies, experts" : "Experts", (RUN.experts ?? []).filter((each) => each.predicted).map((each) => [each.name, each.predicted]), {
      marker: { color: SERIES[3], size: 11, symbol: "triangle-up" },
    }),
    references("Current practice", [["Current practice", RUN.practice]], {
      marker: { color: COLOURS.ink, size: 12, symbol: "diamond" },
      ...(compact && { mode: "markers+text", texttemplate: "practice", textposition: "middle right", cliponaxis: false }),
    }),
    policies([chosen], chosenY, {
      showlegend: false,
      marker: { color: COLOURS.yours, size: 16, symbol: "circle-open", line: { width: 3 } },
    }),
  ];
  const shapes = DATA.limits
    .filter((limit) => [across, main].includes(limit.objective))
    .map(({ objective, bound, text }) => ({
      type: "line",
      line: { color: SERIES[4], width: 1, dash: "dash" },
      label: { text: plain(text), textposition: "middle", yanchor: "bottom", font: { size: 11, color: SERIES[4] } },
      ...(objective === main
        ? { xref: "paper", x0: 0, x1: 1, y0: bound, y1: bound }
        : { yref: "paper", y0: 0, y1: 1, x0: bound, x1: bound }),
    }));
  const xaxis = across === undefined ? axis("", { type: "category" }) : axis(titleOf(across), { zeroline: false });
  const yaxis = axis(compact ? main : titleOf(main), { zeroline: false });
  plot(id, traces, { xaxis, yaxis, shapes, showlegend: !compact }, choose);
}

function policyName(policy) {
  const badge = (tone, text) => [" ", el("span", { className: `badge ${tone}` }, text)];
  const tone = ["better", "promising"].includes(RUN.verdict) ? "good" : "neutral";
  return [
    BASELINES[policy.id] ?? `Policy ${policy.id}`,
    policy.id !== policy.kind && badge("neutral", policy.kind),
    policy.id === RUN.recommended && badge(tone, "recommended"),
    policy.id === TESTED && RUN.verdict === "worse" && badge("bad", "worse"),
  ];
}

// Wires up the slider #place and the menu #across. Returns a function that chooses a policy.
function followFront(show) {
  const slider = Object.assign(byId("place"), { max: POLICIES.length - 1, value: FIRST_PLACE, hidden: POLICIES.length < 2 });
  const menu = Object.assign(byId("across"), { hidden: OTHERS.length < 2 });
  menu.append(...OTHERS.map((name) => el("option", {}, `against ${name}`)));
  function choose(place) {
    slider.value = place;
    show(place, OTHERS[menu.selectedIndex]);
  }
  slider.oninput = menu.onchange = () => choose(slider.valueAsNumber);
  return choose;
}
