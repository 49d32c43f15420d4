const AGAINST = { practice: "current practice", constant: "the best single action", untargeted: "untargeted action at the same cost" };

function gainCell(gain, name) {
  if (!gain) return el("span", { className: "note" }, "cannot tell");
  const clear = (gain.low > 0 || gain.high < 0) && Math.abs(gain.value) >= 1e-12;
  const tone = !clear ? "neutral" : gain.value * senseOf(name) > 0 ? "good" : "bad";
  return [el("span", { className: `toned ${tone}` }, signed(gain.value)), el("small", {}, `${signed(gain.low)} to ${signed(gain.high)}`)];
}

function showPolicy(place) {
  const policy = POLICIES[place], { fallback, infeasible } = policy.statuses;
  const objectives = RUN.objectives.map(({ name }) => [
    name,
    figure(RUN.practice[name]),
    figure(policy.predicted[name]),
    gainCell(policy.against.practice[name], name),
  ]);
  const others = ["constant", "untargeted"].map((other) => [AGAINST[other], gainCell(policy.against[other][RUN.main], RUN.main)]);
  fill("policy-name", policyName(policy));
  fill(
    "policy",
    tableOf(["Mean a row", "Practice", "Predicted", "Held out, against practice"], objectives),
    tableOf([`Gain in ${RUN.main} over`, ""], others),
    note(
      fallback > 0 && `It falls back to the usual action on ${percent(fallback)} of test rows. `,
      infeasible > 0 && `No action keeps the requirements on ${percent(infeasible)}. `,
      policy.id === RUN.baseline && "It is the baseline that a policy has to beat. ",
      ![TESTED, RUN.baseline].includes(policy.id) && "Only the verdict's interval allows for how its policy was chosen; a gain picked from many looks better than it is.",
    ),
  );
  showRules(policy, choose);
  if (PORTRAITS) [showWhat, showWhom].forEach((show) => show(place));
}

function drawEvidence(place, choose) {
  const places = POLICIES.map((_, at) => at), ids = POLICIES.map((each) => plain(each.id));
  const colours = places.map((at) => (at === place ? COLOURS.yours : COLOURS.policy));
  const byPolicy = axis("policy", { type: "category", nticks: 8, tickangle: 0 });
  const overlap = {
    type: "bar",
    x: ids,
    y: POLICIES.map((each) => each.effective_rows),
    customdata: places,
    hovertemplate: "%{x}: %{y:,.0f} effective rows<extra></extra>",
    marker: { color: colours },
  };
  plot("overlap", [overlap], { xaxis: byPolicy, yaxis: axis("effective test rows") }, choose);

  const told = places.filter((at) => POLICIES[at].gain[RUN.main]), gains = told.map((at) => POLICIES[at].gain[RUN.main]);
  const claims = told.map((at) => POLICIES[at].claimed[RUN.main]), ends = [Math.min(0, ...claims), Math.max(0, ...claims)];
  const agreement = { x: ends, y: ends, mode: "lines", hoverinfo: "skip", line: { color: COLOURS.practice, width: 1, dash: "dot" } };
  const points = {
    x: claims,
    y: gains.map((gain) => gain.value),
    customdata: told,
    text: told.map((at, index) => `${ids[at]}: claimed ${signed(claims[index])}, held out ${gainText(gains[index])}`),
    hoverinfo: "text",
    mode: "markers",
    marker: { color: told.map((at) => colours[at]), size: told.map((at) => (at === place ? 11 : 6)), opacity: 1 },
    error_y: whiskers(gains, COLOURS.faint),
  };
  const annotations = told.length ? [] : [{ text: "The test rows cannot tell for any policy.", showarrow: false, xref: "paper", yref: "paper" }];
  plot("claims", [agreement, points], { xaxis: axis("claimed gain"), yaxis: axis("held-out gain"), showlegend: false, annotations }, choose);
}

function drawSearch(choose) {
  const { generations, quality } = DATA.progress;
  const progress = { x: generations, y: quality, mode: quality.length > 1 ? "lines" : "markers", line: { shape: "hv" }, hoverinfo: "x+y" };
  plot("progress", [progress], { xaxis: axis("generation"), yaxis: axis("hypervolume") });
  // There are only so many colours, so the smallest origins share the last one.
  const origins = Object.keys(RUN.contributions ?? {}).sort((a, b) => RUN.contributions[b] - RUN.contributions[a]);
  const rest = origins.length > SERIES.length ? origins.splice(SERIES.length - 1) : [];
  const groups = [...origins.map((origin) => [origin, [origin]]), ...(rest.length ? [[`${rest.length} others`, rest]] : [])];
  const bars = groups.map(([name, members]) => ({
    type: "bar",
    name: plain(name),
    x: POLICIES.map((each) => plain(each.id)),
    y: POLICIES.map((each) => members.reduce((sum, origin) => sum + (each.ancestry[origin] ?? 0), 0)),
    customdata: POLICIES.map((_, at) => at),
    hoverinfo: "x+y+name",
  }));
  const xaxis = axis("policy", { type: "category", nticks: 8, tickangle: 0 });
  plot("ancestry", bars, { barmode: "stack", showlegend: true, xaxis, yaxis: axis("share of descent", { tickformat: ".0%", range: [0, 1] }) }, choose);
}

function listPolicies(choose) {
  const names = RUN.objectives.map((each) => each.name);
  const rows = POLICIES.map((policy, place) => [
    el("a", { href: "#trade-offs", onclick: () => choose(place) }, policy.id),
    policy.kind,
    ...names.flatMap((name) => [figure(policy.predicted[name]), gainText(policy.gain[name])]),
    figure(Math.round(policy.effective_rows)),
  ]);
  const headings = names.flatMap((name) => [`${name}, predicted`, "held-out gain"]);
  fill("policies", tableOf(["Policy", "Kind", ...headings, "Effective rows"], rows));
}

const choose = followFront((place, across) => {
  drawFront("front", across, place, choose);
  showPolicy(place);
  drawEvidence(place, choose);
});
choose(FIRST_PLACE);
drawSearch(choose);
listPolicies(choose);
if (RUN.experts?.length) showExperts();
