"use strict";
// What every page shares. Users' names and labels reach a page only as text nodes, or through `plain`.

const DATA = JSON.parse(document.getElementById("data").textContent);
const COLOURS = { policy: "#2563c9", practice: "#66717f", yours: "#c2570c", ink: "#17212e", faint: "#a9c3ee" };
const SERIES = ["#2563c9", "#12908e", "#7d8896", "#8a4fbf", "#c4485a", "#b07d12", "#3f8f4a", "#23395d"];

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);
const fill = (id, ...children) => byId(id).replaceChildren(...present(children));

function el(tag, { style, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  element.append(...present(children));
  return element;
}

function figure(number, digits = 4) {
  if (number == null) return "–";
  if (number !== 0 && Math.abs(number) < 1e-4) return number.toExponential(digits - 2);
  const options = Math.abs(number) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return (number + 0).toLocaleString("en-US", options);
}
const signed = (number) => (number > 0 ? "+" : "") + figure(number, 3).replace(/^-/, "−");
const percent = (share) => `${share > 0 && share < 0.005 ? "<1" : Math.round(100 * share)}%`;
const note = (...text) => el("p", { className: "note" }, ...text);
const alertOf = (tone, ...text) => el("p", { className: `alert ${tone}` }, ...text);

function tableOf(headings, rows, className = "") {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const body = rows.map((row) => (row instanceof Node ? row : line("td", row)));
  return el("div", { className: "scroll" }, el("table", { className }, headings && line("th", headings), body));
}

function legendOf(labels, colours = SERIES) {
  const key = (label, at) => el("span", {}, el("i", { style: { background: colours[at] } }), label);
  return el("div", { className: "legend" }, labels.map(key));
}

// Plotly reads some HTML and %{...} in its text.
const plain = (text) => String(text).replace(/[&<>%]/g, (letter) => `&#${letter.charCodeAt(0)};`);

function axis(title, more = {}) {
  const look = { gridcolor: "#edf0f4", zerolinecolor: "#c6ced8", automargin: true, fixedrange: true };
  return { title: { text: plain(title), standoff: 8 }, ...look, ...more };
}

function plot(target, traces, layout, onClick) {
  const element = typeof target === "string" ? byId(target) : target;
  const fresh = !element.data;
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5a6675" },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    hovermode: "closest",
    hoverlabel: { bgcolor: "#fff", bordercolor: "#c6ced8", font: { color: COLOURS.ink } },
    colorway: SERIES,
    dragmode: false,
  };
  Plotly.react(element, traces, { ...look, ...layout }, { displayModeBar: false, responsive: true });
  if (fresh && onClick) {
    element.on("plotly_click", ({ points: [point] }) => point.customdata != null && onClick(point.customdata));
  }
}

// For served pages. Resolves to the response, or rejects with the server's own words.
async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body === undefined ? {} : post).catch(() => {
    throw new Error("The server does not answer. Start evopolicy serve again, then reload this page.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(Array.isArray(detail) ? detail.map((each) => each.msg).join(" ") : detail);
}

// Runs `work` now or, if it is running, once more afterwards: a dragged slider never builds a queue.
function latestOnly(work) {
  let running = false, again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}
