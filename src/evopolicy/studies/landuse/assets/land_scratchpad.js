const USES = { crop: "Crop", pastr: "Pasture", range: "Range", secdf: "Secondary forest", secdn: "Secondary non-forest" };
const choice = { cell: null, policy: DATA.usual, shares: null };
const tenths = (share) => `${(100 * share).toFixed(1)}%`;
const sum = (values) => values.reduce((a, b) => a + b, 0);
let shown = null, map = {}, drawn = null;

const rows = Object.entries(USES).map(([use, label]) => {
  const slider = el("input", { type: "range", min: 0, step: "any", ariaLabel: label, oninput: () => move(use, slider.valueAsNumber) });
  const [now, prescribed, yours] = [0, 1, 2].map(() => el("span"));
  return { use, slider, now, prescribed, yours, cells: [label, now, prescribed, slider, yours] };
});

function move(moved, share) {
  const others = Object.entries(choice.shares ?? shown.yours.shares).filter(([use]) => use !== moved);
  const movable = sum(Object.keys(USES).map((use) => shown.context[use]));
  const left = Math.max(movable - share, 0), held = sum(others.map(([, own]) => own));
  const rest = others.map(([use, own]) => [use, left * (held > 1e-9 ? own / held : 1 / others.length)]);
  choice.shares = Object.fromEntries([[moved, Math.min(share, 1)], ...rest]);
  refresh();
}

function choose(changes) {
  Object.assign(choice, changes, { shares: null });
  refresh();
}

const refresh = latestOnly(async () => {
  const { policy } = choice;
  try {
    if (map.policy !== policy) map = { policy, ...(await (await ask(`api/map/${policy}`)).json()) };
    choice.cell ??= map.ELUC.indexOf(Math.min(...map.ELUC));
    shown = await (await ask("api/what-if", choice)).json();
  } catch (error) {
    return fill("problem", alertOf("bad", error.message));
  }
  fill("problem");
  drawCell();
  if (drawn === (drawn = `${policy} ${choice.cell}`)) return;
  fill("whose", describePolicy(policy));
  byId("slide").value = run.policies.indexOf(policyOf(choice.policy));
  byId("cell").value = choice.cell;
  drawFront(policy, (id) => choose({ policy: id }));
  drawMap(map, choice.cell, (cell) => choose({ cell }));
});

function drawCell() {
  const { context, prescribed, yours } = shown;
  for (const row of rows) {
    row.now.textContent = tenths(context[row.use]);
    row.prescribed.textContent = tenths(prescribed.shares[row.use]);
    row.yours.textContent = tenths(yours.shares[row.use]);
    row.slider.max = sum(rows.map(({ use }) => context[use]));
    row.slider.value = (choice.shares ?? yours.shares)[row.use];
  }
  fill("where", `${context.lat.toFixed(3)}°, ${context.lon.toFixed(3)}° in ${context.time}`);
  fill("fixed", `Never changed: primary forest ${tenths(context.primf)}, primary non-forest ${tenths(context.primn)}, urban ${tenths(context.urban)}.`);
  const both = (title, show) => [title, show(prescribed), show(yours)];
  fill("outcomes", tableOf(["", "policy", "yours"], [
    both("ELUC, tC/ha", (own) => signed(own.ELUC)),
    both("Land changed", (own) => tenths(own.change)),
    both("Crop changed", (own) => tenths(own.crop_change)),
  ]));
}

fill("uses", tableOf(["", "now", "policy", "", "yours"], rows.map((row) => row.cells)));
byId("slide").oninput = ({ target }) => choose({ policy: run.policies[target.value].id });
byId("cell").onchange = ({ target }) => target.reportValidity() && target.value && choose({ cell: target.valueAsNumber });
byId("reset").onclick = () => choose({});
refresh();
