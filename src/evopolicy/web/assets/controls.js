// The scratchpad's inputs: one for each context column and each action.

const PROBLEM = DATA.problem;
const MOST_BUTTONS = 8;
const PLAIN_NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

const shown = (cell) => (typeof cell === "number" ? figure(cell, 5) : String(cell ?? "–"));

function contextField(column, index, onChange) {
  const options = column.kind === "boolean" ? ["true", "false"] : column.labels;
  const input = el("input", { placeholder: "missing", autocomplete: "off", oninput: onChange });
  if (column.kind === "number") input.inputMode = "decimal";
  if (options.length) input.setAttribute("list", `labels-${index}`);
  const labels = el("datalist", { id: `labels-${index}` }, options.map((value) => el("option", { value })));
  return {
    element: [el("label", { className: "field" }, el("span", {}, column.name), input), labels],
    set: (cell) => (input.value = cell ?? ""),
    get() {
      const text = input.value.trim();
      return !text ? null : column.kind === "number" && PLAIN_NUMBER.test(text) ? Number(text) : text;
    },
  };
}

function othersLine(name, answer, ...more) {
  const side = (label, scenario, color) => scenario && el("span", { style: { color } }, `${label} ${shown(scenario.actions[name])}`);
  const parts = present([side("Policy", answer.policy, COLOURS.policy), side("Practice", answer.practice, COLOURS.practice), more]);
  return parts.flatMap((part, at) => (at ? [" · ", part] : [part]));
}

function labelControl(action, change) {
  const { name, labels } = action, line = note();
  const many = labels.length > MOST_BUTTONS;
  const options = labels.map((label) => (many ? el("option") : el("button", { onclick: () => change(name, label) }, String(label))));
  const menu = many
    ? el("select", { ariaLabel: name, onchange: () => change(name, labels[menu.selectedIndex]) }, options)
    : el("div", { className: "choices", role: "group", ariaLabel: name }, options);
  const element = el("div", { className: "action" }, el("div", {}, el("b", {}, name)), menu, line);
  function show(answer) {
    const tried = answer.tried[name].labels, own = answer.yours.actions[name];
    labels.forEach((label, at) => {
      const rare = !tried.includes(label), taken = label === own;
      if (many) Object.assign(options[at], { selected: taken, textContent: `${label}${rare ? " (untried here)" : ""}` });
      else Object.assign(options[at], { ariaPressed: String(taken), className: rare ? "rare" : "", title: rare ? "Untried here" : "" });
    });
    element.classList.toggle("outside", !tried.includes(own));
    line.replaceChildren(...othersLine(name, answer));
  }
  return { element, show };
}

function amountControl(action, change) {
  const { name } = action, whole = action.kind === "integer";
  const oninput = ({ target }) => {
    const amount = target.valueAsNumber;
    if (Number.isFinite(amount)) change(name, target === slider ? Number(amount.toPrecision(6)) : amount);
  };
  const number = el("input", { type: "number", step: whole ? 1 : "any", ariaLabel: name, oninput });
  const slider = el("input", { type: "range", ariaLabel: `${name}, slider`, oninput });
  const range = el("div", { className: "range" }), line = note();
  const element = el("div", { className: "action" }, el("div", { className: "row" }, el("b", {}, name), number), slider, range, line);
  function show(answer) {
    const { low, high } = answer.tried[name], own = answer.yours.actions[name];
    const [min, max] = action.kind === "share" ? [0, totalOf(name, answer)] : [action.low, action.high];
    const step = whole ? 1 : 10 ** Math.floor(Math.log10((max - min || 1) / 100));
    Object.assign(slider, { min: Math.floor(min / step) * step, max: Math.ceil(max / step) * step, step });
    if (document.activeElement !== slider) slider.value = own;
    if (document.activeElement !== number) number.value = whole ? own : Number(own.toPrecision(6));
    const at = (amount) => Math.min(100, Math.max(0, (100 * (amount - slider.min)) / (slider.max - slider.min || 1)));
    const mark = (scenario, background) =>
      scenario && el("i", { className: "mark", style: { left: `${at(scenario.actions[name])}%`, background } });
    const tried = el("i", { style: { left: `${at(low)}%`, right: `${100 - at(high)}%` } });
    range.replaceChildren(...present([tried, mark(answer.practice, COLOURS.practice), mark(answer.policy, COLOURS.policy)]));
    element.classList.toggle("outside", own < low - step / 1000 || own > high + step / 1000);
    line.replaceChildren(...othersLine(name, answer, `Tried ${figure(low, 3)} to ${figure(high, 3)}`));
  }
  return { element, show };
}

const mixtureOf = (name) => PROBLEM.mixtures.find((each) => each.members.includes(name));
const sumOf = (names, actions) => names.reduce((sum, name) => sum + actions[name], 0);
const totalOf = (name, answer) => sumOf(mixtureOf(name).members, answer.practice.actions);

// When one share of a mixture changes, the others make room in proportion.
function withRoomMade(name, amount, answer) {
  const others = mixtureOf(name)?.members.filter((member) => member !== name) ?? [];
  if (!others.length) return [[name, amount]];
  const left = Math.max(0, totalOf(name, answer) - amount), before = sumOf(others, answer.yours.actions);
  const share = (member) => (before > 0 ? answer.yours.actions[member] / before : 1 / others.length);
  return [[name, amount], ...others.map((member) => [member, left * share(member)])];
}
