// The timeline: the process's CPU and memory, a lane for each busy thread, and the clock.
const MAX_LANES = 64;
// A thread is busy if it has this part of what the busiest one has.
const BUSY = 0.02;
// A bar spans at least this many periods of sampling. With fewer, one sample would look like a spike.
const PERIODS_IN_A_BAR = 5;
let plots = [];

function clock(millis, digits = 1) {
  return new Date(data.timeline.started + millis).toISOString().slice(11, digits ? 20 + digits : 19);
}

// The steps at which the bars begin, and the end. What is left over goes into the last bar, since a
// short one would be mostly chance.
function barEdges(pixels) {
  const { steps, stepMillis, periodMillis } = data.timeline;
  const length = Math.max(1, Math.ceil(3 * steps / pixels), Math.round(PERIODS_IN_A_BAR * periodMillis / stepMillis));
  const count = Math.max(1, Math.floor(data.timeline.millis / stepMillis / length));
  return Array.from({ length: count + 1 }, (_, bar) => (bar === count ? steps : bar * length));
}

// For each bar, the mean or the largest of readings that each hold from the one before.
function processPlot(title, column, edges, combine, format, leastTop = 0) {
  const readings = data.timeline.readings.filter((reading) => reading[column] !== null);
  let next = 0;
  const bars = edges.slice(1).map((edge, bar) => {
    const [start, end] = [stepTime(edges[bar]), stepTime(edge)], parts = [];
    while (next < readings.length && readings[next][0] <= start) next++;
    for (let at = next, from = start; at < readings.length && from < end; from = readings[at++][0]) {
      parts.push({ value: readings[at][column], millis: Math.min(end, readings[at][0]) - from });
    }
    return parts.length ? combine(parts) : readings.at(-1)?.[column];
  });
  const peak = Math.max(...bars);
  return readings.length ? [{ title, detail: `peak ${format(peak)}`, bars, top: Math.max(peak, leastTop), format, className: "process" }] : [];
}

// Every thread has a whole second of wall time in each second, so there a lane shows only its running.
function countsInLanes() {
  if (!data.names.includes("[waiting]")) return () => true;
  const isWaiting = nodesUnder(Uint8Array.from(data.names, (name) => name === "[waiting]"));
  return (sample) => !isWaiting[fullTree.leaves[sample]];
}

function lanePlots(edges) {
  const values = samples.values[view.type], passes = passingSets(), counts = countsInLanes(), { starts, step, span, lane, share: part } = ticks;
  const threads = data.timeline.threads.map(({ title, id }) => ({ title, id, total: 0 }));
  const eachTick = (visit) => {
    for (let sample = 0; sample < samples.count; sample++) {
      if (!passes[samples.labels[sample]] || !counts(sample)) continue;
      for (let tick = starts[sample]; tick < starts[sample + 1]; tick++) visit(threads[lane[tick]], values[sample] * part[tick], tick);
    }
  };
  eachTick((thread, value) => { thread.total += value; });
  const seen = sorted(threads.filter(({ total }) => total > 0), "total");
  const busy = seen.filter(({ total }, rank) => rank < MAX_LANES && total >= BUSY * seen[0].total).sort((a, b) => byNumbers(a.title, b.title));
  const others = { title: counted(seen.length - busy.length, "other thread") }, lanes = seen.length > busy.length ? [...busy, others] : busy;
  // By how much each step has more than the one before, so that a long tick costs no more than a short one.
  for (const one of [...busy, others]) one.rises = new Float64Array(data.timeline.steps + 1);
  eachTick(({ rises = others.rises }, value, tick) => {
    rises[step[tick]] += value / span[tick];
    rises[step[tick] + span[tick]] -= value / span[tick];
  });
  for (const one of lanes) {
    let level = 0;
    one.bars = edges.slice(1).map((end, bar) => {
      const sum = one.rises.subarray(edges[bar], end).reduce((all, rise) => all + (level += rise), 0);
      const millis = recordedMillis([edges[bar], end]);
      return millis >= 1 ? Math.max(0, 1000 * sum / millis) : 0;
    });
  }
  // A lane is full at one core, so a quiet thread looks quiet.
  const top = data.types[view.type][1] === "nanoseconds" ? 1e9 : Math.max(...lanes.map(({ bars }) => Math.max(...bars)));
  return lanes.map(({ title, id, bars }) => ({ title, id, bars, top, format: (value) => `${amount(value)} a second`, className: "lane" }));
}

function drawPlot(plot) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const outline = Array.from(plot.bars, (value, bar) => `V${(100 - 100 * Math.min(1, value / (plot.top || 1))).toFixed(1)}H${stepTime(plot.edges[bar + 1])}`);
  path.setAttribute("d", `M0,100${outline.join("")}V100Z`);
  svg.setAttribute("viewBox", `0 0 ${data.timeline.millis} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(path);
  const onclick = () => change({ thread: view.thread === plot.id ? 0 : plot.id });
  const name = plot.id ? element("button", { className: "plain", key: plot.id, onclick }, plot.title) : element("b", {}, plot.title);
  const heading = element("div", { title: plot.title }, name, " ", element("span", {}, plot.detail ?? ""));
  return plot.row = element("div", { className: `plot ${plot.className}` }, heading, svg);
}

// Marks at round times of the clock.
function drawAxis(pixels) {
  const { millis, started } = data.timeline;
  const gap = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => 1000 * seconds)
    .find((candidate) => candidate / millis * pixels >= 85) ?? millis / 3;
  const marks = [];
  for (let at = (gap - started % gap) % gap; at / millis * pixels < pixels - 60; at += gap) marks.push(at);
  $("axis").replaceChildren(...(marks.length ? marks : [0]).map((at) => element("span", { style: `left:${100 * at / millis}%` }, clock(at, gap < 1000 ? 1 : 0))));
}

const drawTimeline = remembered(() => [view.type, [...view.labels], widths.timeline], () => {
  const edges = barEdges(widths.timeline), sum = (numbers) => numbers.reduce((all, one) => all + one, 0);
  const mean = (parts) => sum(parts.map(({ value, millis }) => value * millis)) / (sum(parts.map(({ millis }) => millis)) || 1);
  plots = [
    // Up to one core at least, or the least ripple in a quiet process would look like a spike.
    ...processPlot("CPU", 1, edges, mean, (cores) => `${cores.toFixed(2)} cores`, 1),
    ...processPlot("Memory", 2, edges, (parts) => Math.max(...parts.map(({ value }) => value)), (bytes) => figure(bytes, "bytes")),
    ...lanePlots(edges),
  ].map((plot) => ({ ...plot, edges }));
  $("plots").replaceChildren(...plots.map(drawPlot));
  drawAxis(widths.timeline);
  const percent = (millis) => `${100 * millis / data.timeline.millis}%`;
  $("gaps").replaceChildren(...data.timeline.gaps.map(([from, to]) => element("div", { style: `left:${percent(from)};width:${percent(to - from)}` }, "not recorded")));
});

// Threads of one name, such as tokio's workers, differ only by their ids.
const threadChoices = [{ title: "Any thread id", id: 0 }, ...(data.timeline?.threads ?? [])
  .filter(({ id }, at) => id && laneIds.indexOf(id) === at).sort((a, b) => byNumbers(a.title, b.title))];

function drawChosenThread() {
  $("thread").selectedIndex = threadChoices.findIndex(({ id }) => id === view.thread);
  for (const button of $("plots").querySelectorAll("button")) button.ariaPressed = String(button.key === view.thread);
}

$("thread").append(...threadChoices.map(({ title }) => new Option(title)));
$("thread").hidden = threadChoices.length < 3;
$("thread").onchange = () => change({ thread: threadChoices[$("thread").selectedIndex].id });
