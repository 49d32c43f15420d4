const MOST_PINS = 12;
const SIDES = [["yours", "Yours"], ["policy", "Policy"], ["practice", "Practice"]];
const state = { place: FIRST_PLACE, changes: new Map(), recorded: {}, question: null, answer: null, pins: [], pinned: 0 };

const refresh = latestOnly(async () => {
  const question = {
    context: Object.fromEntries(PROBLEM.context.map((column, at) => [column.name, fields[at].get()])),
    policy: POLICIES[state.place].id,
    actions: Object.fromEntries(state.changes),
  };
  let failure = null;
  try {
    Object.assign(state, { answer: await (await ask("/api/what-if", question)).json(), question });
    showAnswer(state.answer);
  } catch (error) {
    fill("alerts", alertOf("bad", (failure = error).message));
  }
  byId("outcomes").classList.toggle("stale", Boolean(failure));
  byId("pin").disabled = Boolean(failure) || state.pins.length >= MOST_PINS;
  byId("reset").disabled = !state.changes.size;
});

function change(name, value) {
  for (const [member, amount] of withRoomMade(name, value, state.answer)) state.changes.set(member, amount);
  refresh();
}

const fields = PROBLEM.context.map((column, at) => contextField(column, at, refresh));
const controls = PROBLEM.actions.map((action) => (action.labels.length ? labelControl : amountControl)(action, change));

function showAnswer(answer) {
  const { yours, status, unfamiliar } = answer;
  controls.forEach((control) => control.show(answer));
  fill(
    "status",
    status === "fallback" && alertOf("caution", "Here the policy falls back to the usual action, within the requirements."),
    status === "infeasible" && alertOf("bad", "No action keeps the requirements here, so the policy prescribes nothing."),
  );
  fill(
    "alerts",
    yours.broken.map((sql) => alertOf("bad", el("b", {}, "Breaks a requirement: "), el("code", {}, sql))),
    yours.untried.map((why) => alertOf("caution", el("b", {}, "Untried: "), why, " The estimate is an extrapolation.")),
    unfamiliar.length > 0 && alertOf("caution", el("b", {}, "Unfamiliar context: "), unfamiliar.join(" ")),
  );
  fill("outcomes", measuresOf(yours).map((name) => outcomeOf(name, answer)));
}

const measuresOf = (scenario) => [...new Set([...Object.keys(scenario.objectives), ...Object.keys(scenario.outcomes)])];
const estimateOf = (scenario, name) =>
  Object.hasOwn(scenario.outcomes, name) ? scenario.outcomes[name] : { value: scenario.objectives[name] };
const estimateCell = ({ value, low, high }) => [figure(value), low != null && el("small", {}, `${figure(low, 3)} to ${figure(high, 3)}`)];

function outcomeOf(name, answer) {
  const sides = SIDES.filter(([key]) => answer[key]).map(([key, label]) => [label, estimateOf(answer[key], name), COLOURS[key]]);
  const numbers = present(sides.map(([, { value, low, high }]) => [value, low ?? 0, high]));
  const least = Math.min(...numbers), span = Math.max(...numbers) - least || 1;
  const at = (number) => (100 * (number - least)) / span;
  const interval = ({ value, low, high }, background) =>
    el(
      "div",
      { className: "interval" },
      el("i", { style: { inset: "6px 0", height: "2px", background: "#aab4c0" } }),
      low != null && el("i", { style: { left: `${at(low)}%`, right: `${100 - at(high)}%`, background } }),
      value != null && el("i", { className: "dot", style: { left: `${at(value)}%`, background } }),
    );
  const rows = sides.map(([label, estimate, color]) => [el("span", { style: { color } }, label), interval(estimate, color), estimateCell(estimate)]);
  const sense = Object.hasOwn(PROBLEM.objectives, name) ? senseOf(name) : 0;
  const [[, own], [otherLabel, other]] = answer.policy && state.changes.size ? sides : [sides[0], sides.at(-1)];
  const gap = own.value == null || other.value == null ? 0 : own.value - other.value;
  const tone = !sense ? "neutral" : gap * sense > 0 ? "good" : "bad";
  const badge = gap !== 0 && el("span", { className: `badge ${tone}` }, `${signed(gap)} against ${otherLabel.toLowerCase()}`);
  const title = el("b", {}, name, sense !== 0 && el("span", { className: "note", style: { fontWeight: 400 } }, titleOf(name).slice(name.length)));
  return el("div", { className: "outcome" }, el("div", { className: "row" }, title, badge), tableOf(null, rows));
}

function showPins() {
  const { pins } = state;
  byId("pinned-card").hidden = !pins.length;
  if (!pins.length) return;
  const line = (name, cells, className = "") => el("tr", { className }, [name, ...cells].map((cell) => el("td", {}, cell)));
  const heading = (text) => line(text, pins.map(() => ""), "heading");
  const differs = (cells) => new Set(cells).size > 1;
  const rowsOf = (columns, cellsOf) => columns.map(({ name }) => [name, pins.map((pin) => shown(cellsOf(pin)[name]))]);
  const contexts = rowsOf(PROBLEM.context, (pin) => pin.question.context).filter(([, cells]) => differs(cells));
  const cautions = ({ answer }) => [
    answer.yours.broken.length > 0 && el("span", { className: "badge bad" }, "breaks a requirement"),
    answer.yours.untried.length > 0 && el("span", { className: "badge caution" }, "untried"),
    answer.unfamiliar.length > 0 && el("span", { className: "badge caution" }, "unfamiliar"),
  ];
  const remove = (pin) => {
    pins.splice(pins.indexOf(pin), 1);
    showPins();
    refresh();
  };
  const names = pins.map((pin) => [
    el("input", { value: pin.name, ariaLabel: "Name of the scenario", oninput: ({ target }) => (pin.name = target.value) }),
    " ",
    el("button", { ariaLabel: "Remove the scenario", onclick: () => remove(pin) }, "×"),
  ]);
  const rows = [
    line("From policy", pins.map((pin) => [cautions(pin), " ", pin.question.policy])),
    contexts.length > 0 && [heading("Context, where it differs"), contexts.map(([name, cells]) => line(name, cells))],
    heading("Actions"),
    rowsOf(PROBLEM.actions, (pin) => pin.answer.yours.actions).map(([name, cells]) => line(name, cells, differs(cells) ? "differs" : "")),
    heading("Expected"),
    measuresOf(pins[0].answer.yours).map((name) => line(name, pins.map((pin) => estimateCell(estimateOf(pin.answer.yours, name))))),
  ];
  fill("pinned", tableOf(["", ...names], present(rows)));
}

function takeExample({ context, actions }) {
  PROBLEM.context.forEach((column, at) => fields[at].set(context[column.name]));
  Object.assign(state, { changes: new Map(), recorded: actions });
  byId("recorded").hidden = !Object.keys(actions).length;
  refresh();
}

function useActions(actions) {
  state.changes = new Map(Object.entries(actions));
  refresh();
}

const orComplain = (work) => () => work().catch((error) => fill("alerts", alertOf("bad", error.message)));
const takeRow = latestOnly(async () => {
  if (!byId("row").value || !byId("row").validity.valid) return;
  takeExample(await (await ask(`/api/rows/${byId("row").valueAsNumber}`)).json());
  byId("example").selectedIndex = -1;
});

byId("pin").onclick = () => {
  state.pins.push({ name: `Scenario ${++state.pinned}`, question: state.question, answer: state.answer });
  showPins();
  refresh();
};
byId("download").onclick = orComplain(async () => {
  const response = await ask("/api/scenarios.csv", state.pins.map(({ name, question }) => ({ name, ...question })));
  el("a", { href: URL.createObjectURL(await response.blob()), download: "scenarios.csv" }).click();
});
byId("reset").onclick = () => useActions({});
byId("recorded").onclick = () => useActions(state.recorded);
byId("context").onsubmit = (event) => event.preventDefault();
byId("example").onchange = ({ target }) => {
  if (PROBLEM.rows) byId("row").value = "";
  takeExample(PROBLEM.examples[target.selectedIndex]);
};
fill("example", PROBLEM.examples.map((example) => el("option", {}, example.name)));
fill("context", fields.map((field) => field.element));
fill("actions", controls.map((control) => control.element));

if (PROBLEM.rows) byId("row").oninput = orComplain(takeRow);
takeExample(PROBLEM.examples[0]);

const choose = followFront((place, across) => {
  state.place = place;
  refresh();
  fill("policy-name", policyName(POLICIES[place]));
  const { id, rules = id === RUN.rules?.of ? `# Close to ${id}, not the same\n${RUN.rules.text}` : null } = POLICIES[place];
  byId("rules-box").hidden = !rules;
  fill("rules", rules);
  drawFront("front", across, place, choose, true);
});
choose(FIRST_PLACE);
