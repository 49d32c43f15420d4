// A policy's rules: its own text if it is a rule set or a lottery, or else the rules that were distilled from it.

function showRules(policy, choose) {
  const offer = RUN.rules, distilled = offer && [offer.of, offer.policy].includes(policy.id) && offer.of !== offer.policy;
  const link = (id) => el("a", { href: "#trade-offs", onclick: () => choose(POLICIES.findIndex((each) => each.id === id)) }, id);
  const text = policy.rules ?? (distilled ? offer.text : null);
  if (text === null) {
    const command = el("code", {}, `evopolicy rules RUN --policy ${policy.id}`);
    const others = offer?.policy && ["The run holds rules for ", link(offer.of), ". "];
    return fill("rules", note(policy.kind === "constant" ? "It asks for one action for every row, and the guard may move it. " : others, "For this policy's rules, run ", command, "."));
  }
  const givenUp = Object.entries((distilled && offer.given_up) || {}).map(([name, loss]) => `${name} ${signed(-senseOf(name) * loss)}`);
  fill(
    "rules",
    distilled && note(
      "Distilled from ", link(offer.of), ` with a fidelity of ${percent(offer.fidelity)}`,
      givenUp.length > 0 && `. Predicted change against it: ${givenUp.join(", ")}`,
      offer.policy && [". They are a policy of their own, ", link(offer.policy), ", with a held-out gain"], ".",
    ),
    el("pre", {}, text),
  );
}
