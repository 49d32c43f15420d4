const { run, maxima } = DATA;
const DAY = 86_400_000;
const choice = { policy: run.policies[Math.floor(run.policies.length * 0.75)].id, schedule: null };
const daysFrom = (first, count) => Array.from({ length: count }, (_, day) => new Date(Date.parse(first) + day * DAY).toISOString().slice(0, 10));
const colour = () => (choice.schedule ? COLOURS.yours : choice.policy ? COLOURS.policy : COLOURS.practice);
let shown = null;

const refresh = latestOnly(async () => {
  const start = byId("start").value;
  if (!start) return;
  // Read now: the choice may move on while the answer is on its way.
  const whose = choice.schedule ? "Your own schedule" : choice.policy ? `Prescriptor ${choice.policy}` : "The real schedule";
  try {
    shown = await (await ask("api/what-if", { place: byId("place").value, start, ...choice })).json();
  } catch (error) {
    return fill("problem", alertOf("bad", error.message));
  }
  fill("problem");
  fill("whose", whose);
  fill("seen", shown.seen_in_training && note(`The model was trained on days up to ${run.until}, so it has seen some of these.`));
  drawFront();
  drawForecast(start);
  drawTotals();
  drawSchedule(start);
});

function choose(policy) {
  Object.assign(choice, { policy, schedule: null });
  if (policy) byId("slide").value = run.policies.findIndex(({ id }) => id === policy);
  refresh();
}

function drawFront() {
  const dots = (points, name, marker, more) => ({
    x: points.map((point) => point.stringency), y: points.map((point) => point.daily), mode: "markers", name, marker,
    hovertemplate: "%{y:.3r} at %{x:.3r}<extra></extra>", ...more,
  });
  plot("front", [
    dots(shown.front, "front", { color: COLOURS.faint, size: 7 }, { customdata: run.policies.map(({ id }) => id) }),
    dots([shown.real], "real", { color: COLOURS.practice, size: 10, symbol: "diamond" }),
    dots([shown.chosen], "chosen", { color: colour(), size: 12 }),
  ], { xaxis: axis("stringency"), yaxis: axis(`${run.outcome} a day per 100,000`, { rangemode: "tozero" }) }, choose);
}

function drawForecast(start) {
  const x = daysFrom(start, shown.chosen.forecast.length), { band } = shown.chosen;
  const line = (y, name, look, days = x) => ({ x: days, y, name, mode: "lines", line: look, hovertemplate: "%{y:,.0f}" });
  const shade = (low, high, name, opacity) => ({
    x: [...x, ...x.toReversed()], y: [...high, ...low.toReversed()], name, mode: "none", fill: "toself",
    fillcolor: colour() + opacity, hoverinfo: "skip",
  });
  // The outer band can dwarf all else, so it may leave the plot.
  const top = 1.1 * Math.max(1, ...band[2], ...shown.actual, ...shown.real.forecast, ...shown.chosen.forecast);
  plot("forecast", [
    shade(band[0], band[3], "90% band", "1c"),
    shade(band[1], band[2], "50% band", "38"),
    line(shown.chosen.forecast, "forecast", { color: colour(), width: 2.5 }),
    line(shown.real.forecast, "forecast for the real schedule", { color: COLOURS.practice, dash: "dot" }),
    line(shown.actual, "what happened", { color: COLOURS.ink }, daysFrom(shown.first, shown.actual.length)),
  ], { hovermode: "x unified", xaxis: axis(""), yaxis: axis("", { range: [0, top] }) });
}

function drawTotals() {
  const tile = (title, value, detail) => el("div", {}, el("span", {}, title), el("b", {}, figure(value)), el("span", {}, detail));
  fill("totals",
    tile("Forecast, 90 days", Math.round(shown.chosen.total), `at stringency ${figure(shown.chosen.stringency, 3)}`),
    tile("For the real schedule", Math.round(shown.real.total), `at stringency ${figure(shown.real.stringency, 3)}`),
    tile("What happened", shown.actual_total, shown.actual_total == null ? "the table ends sooner" : "under the real schedule"));
}

function raise(measure, first, last) {
  choice.schedule ??= structuredClone(shown.chosen.schedule);
  const days = choice.schedule.slice(first, last);
  const level = (Math.max(...days.map((day) => day[measure])) + 1) % (maxima[measure] + 1);
  for (const day of days) day[measure] = level;
  refresh();
}

function drawSchedule(start) {
  const { schedule } = shown.chosen, dates = daysFrom(start, schedule.length);
  const weeks = dates.map((_, day) => day).filter((day) => day % 7 === 0);
  const focused = [...byId("schedule").children].indexOf(document.activeElement);
  const cell = (name, measure, first) => {
    const levels = schedule.slice(first, first + 7).map((day) => day[measure]), highest = Math.max(...levels);
    const stripes = levels.map((level, day) =>
      `color-mix(in srgb, ${colour()} ${(70 * level) / maxima[measure]}%, #f4f6f9) 0 ${(100 * (day + 1)) / levels.length}%`);
    return el("button", {
      title: `${name} from ${dates[first]}: ${levels.join(" ")}`, onclick: () => raise(measure, first, first + 7),
      style: { background: `linear-gradient(to right, ${stripes})` },
    }, highest || "");
  };
  fill("schedule", el("span"), weeks.map((day) => el("span", {}, dates[day].slice(5))),
    run.interventions.map(({ name }, measure) => [
      el("button", { className: "name", onclick: () => raise(measure, 0, schedule.length) },
        `${name.replace("_", " ")} (${shown.costs[measure].toFixed(2)})`),
      weeks.map((first) => cell(name, measure, first)),
    ]));
  byId("schedule").children[focused]?.focus();
}

byId("place").onchange = byId("start").onchange = refresh;
byId("slide").oninput = ({ target }) => choose(run.policies[target.value].id);
byId("use-real").onclick = () => choose(null);
choose(choice.policy);
