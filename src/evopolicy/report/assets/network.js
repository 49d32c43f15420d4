// A network as SVG: one column for each layer, the inputs on the left.

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

function drawNetwork(id, { nodes, links }) {
  const width = Math.max(320, byId(id).clientWidth), left = 88, right = 70, layers = Map.groupBy(nodes.keys(), (node) => nodes[node][0]);
  const widest = Math.max(...[...layers.values()].map((members) => members.length));
  const height = Math.min(460, Math.max(260, 26 * widest)), last = Math.max(1, ...layers.keys());
  const places = nodes.map(([layer], node) => {
    const members = layers.get(layer), spacing = (height - 40) / members.length;
    // Hidden layers are staggered, so that a link that skips one does not run through its neurons.
    const stagger = layer > 0 && layer < last ? (layer % 2 ? -0.22 : 0.22) * spacing : 0;
    const y = 30 + spacing * (members.indexOf(node) + 0.5) + stagger;
    return { x: left + ((width - left - right) * layer) / last, y, radius: Math.min(10, spacing / 2.4) };
  });
  const strongest = Math.max(1e-9, ...links.map(([, , weight]) => Math.abs(weight)));

  function link([source, target, weight, delayed]) {
    const from = places[source], to = places[target], strength = Math.abs(weight) / strongest;
    const bow = from.x === to.x ? `${from.x + (from.y < to.y ? 45 : -45)} ${(from.y + to.y) / 2}` : `${(from.x + to.x) / 2} ${(from.y + to.y) / 2 - 50}`;
    const path = source === target ? `c -30 -42 30 -42 0 0` : delayed ? `Q ${bow} ${to.x} ${to.y}` : `L ${to.x} ${to.y}`;
    const look = {
      fill: "none",
      stroke: weight > 0 ? COLOURS.policy : COLOURS.yours,
      "stroke-width": (0.6 + 3 * strength) * (links.length > 100 ? 0.5 : 1),
      "stroke-dasharray": delayed ? "5 4" : "none",
      opacity: (links.length > 100 ? 0.08 : 0.35) + 0.55 * strength,
    };
    return svg("path", { d: `M ${from.x} ${from.y} ${path}`, ...look }, svg("title", {}, figure(weight)));
  }

  function node([layer, role], at) {
    const { x, y, radius } = places[at], isOutput = role.startsWith("output");
    const look = { fill: layer === 0 ? "#fff" : isOutput ? COLOURS.ink : "#b5cdf3", stroke: COLOURS.ink, "stroke-width": radius > 3 ? 1.2 : 0.4 };
    const shape = role === "step"
      ? svg("rect", { x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius, ...look })
      : svg("circle", { cx: x, cy: y, r: radius, ...look });
    shape.append(svg("title", {}, role));
    const text = { x: x + (isOutput ? 16 : -16), y: y + 4, "text-anchor": isOutput ? "start" : "end", "font-size": 11, fill: "#5a6675" };
    return [shape, (layer === 0 || isOutput) && radius >= 5 && svg("text", text, role)];
  }

  const frame = { viewBox: `0 0 ${width} ${height}`, width: "100%", role: "img", "aria-label": "The champion's network" };
  fill(id, svg("svg", frame, links.map(link), nodes.map(node)));
}
