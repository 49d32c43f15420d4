// The champion's episode. Each scene draws one step on a canvas of 1200 x 600, from its task's own constants.

function painter(context) {
  const paint = (colour, trace) => {
    context.fillStyle = colour;
    context.beginPath();
    trace();
    context.fill();
  };
  return {
    box: (colour, x, y, width, height, radius = 0) => paint(colour, () => context.roundRect(x, y, width, height, radius)),
    disc: (colour, x, y, radius) => paint(colour, () => context.arc(x, y, radius, 0, 2 * Math.PI)),
    rod(colour, x, y, angle, length, width) {
      Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round" });
      context.beginPath();
      context.moveTo(x, y);
      context.lineTo(x + length * Math.sin(angle), y - length * Math.cos(angle));
      context.stroke();
    },
    // After this, `height` units fill the canvas, and `middle` is at its centre.
    view: (height, middle) => context.setTransform(600 / height, 0, 0, 600 / height, 600 - (middle * 600) / height, 0),
  };
}

function cart(pen, track, x, poles) {
  pen.view(track + 0.3, 0);
  pen.box("#c6ced8", -track, 2.13, 2 * track, 0.03);
  for (const end of [-track, track]) pen.box(COLOURS.practice, end - 0.02, 2, 0.04, 0.16);
  pen.box(COLOURS.ink, x - 0.25, 1.9, 0.5, 0.22, 0.04);
  poles.forEach(([angle, half], at) => pen.rod([COLOURS.policy, COLOURS.yours][at], x + (poles.length - 1) * (0.24 * at - 0.12), 1.9, angle, 2 * half, 0.06));
}

// By task: steps a second, and how to draw a step.
const SCENES = {
  cartpole: [50, (pen, task, [x, , angle]) => cart(pen, task.TRACK, x, [[angle, task.HALF_LENGTH]])],
  dpnv: [50, (pen, task, [x, , long, , short]) => cart(pen, task.TRACK, x, [[long, task.LONG_HALF], [short, task.SHORT_HALF]])],
  flappy: [30, (pen, task, [y, , distance, ...tops]) => {
    pen.view(task.HEIGHT, task.WIDTH / 2);
    pen.box("#dcecfb", -60, 0, task.WIDTH + 160, task.HEIGHT);
    tops.forEach((top, gate) => {
      const x = task.BIRD_X + distance + gate * task.SPACING - task.PIPE_WIDTH;
      pen.box(SERIES[6], x, 0, task.PIPE_WIDTH, top);
      pen.box(SERIES[6], x, top + task.GAP, task.PIPE_WIDTH, task.GROUND - top - task.GAP);
    });
    pen.box("#cbb98d", -60, task.GROUND, task.WIDTH + 160, task.HEIGHT);
    pen.box("#f4f6f9", task.WIDTH + 100, 0, task.WIDTH, task.HEIGHT);
    pen.disc(COLOURS.yours, task.BIRD_X, y, task.BIRD_RADIUS);
  }],
  snake: [12, (pen, { SIDE, START_LENGTH }, [, , , length, time, , apple], states) => {
    pen.view(SIDE + 1, SIDE / 2);
    pen.box("#e0e5eb", 0, 0.5, SIDE, SIDE, 0.2);
    pen.disc(SERIES[4], (apple % SIDE) + 0.5, Math.floor(apple / SIDE) + 1, 0.36);
    for (let age = 0; age < length; age++) {
      // The body lies where the head was; at the start, to the head's left.
      const step = time - START_LENGTH - age, [x, y] = states[Math.max(0, step)];
      pen.box(age ? COLOURS.policy : COLOURS.ink, x + Math.min(0, step) + 0.06, y + 0.56, 0.88, 0.88, 0.2);
    }
  }],
  castle: [40, (pen, task, state) => {
    const [x, y] = state, middle = Math.min(task.WIDTH - task.HEIGHT, Math.max(task.HEIGHT, x + 3));
    pen.view(task.HEIGHT, middle);
    for (let row = 0; row < task.HEIGHT; row++) {
      for (let column = Math.floor(middle - task.HEIGHT); column < middle + task.HEIGHT; column++) {
        const tile = task.FIRST_TILES[row + task.MARGIN][column + task.MARGIN];
        if (tile) pen.box(tile > 0 ? "#8792a0" : "#e2672a", column + 0.02, row + 0.02, 0.96, 0.96);
      }
    }
    pen.box(SERIES[6], task.FINISH, 1, 0.12, task.HEIGHT - 3);
    for (const [centreX, centreY, wide, high, phase] of task.FIRST_HAZARDS) {
      const turn = (2 * Math.PI * (state[task.TIME] + phase)) / task.PERIOD;
      pen.disc(SERIES[4], centreX + wide * Math.cos(turn), centreY + high * Math.sin(turn), 0.3);
    }
    pen.box(COLOURS.policy, x - task.BODY, y - task.BODY, 2 * task.BODY, 2 * task.BODY, 0.12);
  }],
};

// Episodes that are better seen whole.
const STILLS = {
  xor({ actions }) {
    const x = ["0, 0", "0, 1", "1, 0", "1, 1"];
    const wanted = { name: "Wanted", x, y: [0, 1, 1, 0], mode: "markers", marker: { color: COLOURS.ink, size: 12, symbol: "diamond" } };
    plot("replay", [{ type: "bar", name: "Champion", x, y: actions.flat() }, wanted], { xaxis: axis("a, b", { type: "category" }), yaxis: axis("output") });
  },
  sine({ constants: { CURVE } }) {
    const x = CURVE.map(([context]) => context);
    const best = { name: "Best action", x, y: x.map((context) => 3 * Math.sin(context / 2)), line: { color: COLOURS.practice, dash: "dot" } };
    plot("replay", [{ name: "Champion", x, y: CURVE.map(([, action]) => action) }, best], { xaxis: axis("context"), yaxis: axis("action") });
  },
  null({ states }) {
    const traces = states[0].map((_, at) => ({ name: `state ${at}`, y: states.map((state) => state[at]), mode: "lines" }));
    plot("replay", traces, { xaxis: axis("step"), yaxis: axis("value") });
  },
};

function showReplay(replay) {
  if (replay.scene in STILLS) return STILLS[replay.scene](replay);
  const { constants, states, actions, returns } = replay, [pace, draw] = SCENES[replay.scene];
  const context = byId("replay").getContext("2d"), pen = painter(context), slider = byId("step");
  let timer = null;
  function show(step) {
    slider.value = step;
    context.resetTransform();
    pen.box("#f4f6f9", 0, 0, 1200, 600);
    draw(pen, constants, states[step], states);
    const action = step < actions.length && `, action ${actions[step].map((number) => figure(number, 2)).join(" ")}`;
    fill("moment", `Step ${figure(step)} of ${figure(actions.length)}, return ${figure(returns[step - 1] ?? 0, 6)}`, action);
  }
  function play(playing) {
    clearInterval(timer);
    timer = playing ? setInterval(() => show((slider.valueAsNumber + 1) % states.length), 1000 / pace) : null;
    byId("play").textContent = playing ? "Pause" : "Play";
  }
  slider.max = states.length - 1;
  slider.oninput = () => {
    play(false);
    show(slider.valueAsNumber);
  };
  byId("play").onclick = () => play(timer === null);
  show(0);
  play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
}
