// What the reader has chosen. It is kept in the URL's fragment, and all that is drawn follows from it.
const view = {};
const SWITCHES = ["all", "invert", "compare"];
// In a frame of the HTTP server's page there is no URL. The page then keeps the fragment in its own.
const isFramed = location.protocol === "about:";

// For each key, the values that it has. The empty one stands for a sample without that label.
const labelValues = new Map([...new Set(labelSets.flatMap((set) => [...set.keys()]))].sort()
  .map((key) => [key, new Set(labelSets.map((set) => set.get(key) ?? ""))]));
const labelKeys = [...labelValues.keys()];
// The id of each lane's thread. It is 0 where the thread is not known.
const laneIds = data.timeline?.threads.map(({ id }) => id) ?? [];
const usualKey = labelKeys.find((key) => key !== "thread") ?? labelKeys[0];

// What the fragment cannot mean is left at its default.
function readView() {
  const asked = new URLSearchParams(isFramed ? window.name : location.hash.slice(1));
  const whole = (text, limit) => (/^\d+$/.test(text) && +text < limit ? +text : -1);
  const step = (name) => Math.min(data.timeline.steps, Math.max(0, Math.round(1000 * asked.get(name) / data.timeline.stepMillis)));
  const type = data.types.findIndex(([name]) => name === asked.get("value"));
  Object.assign(view, Object.fromEntries(SWITCHES.map((name) => [name, asked.has(name)])), {
    type: type < 0 ? data.shown : type,
    search: asked.get("search") ?? "",
    labels: new Map(labelKeys.map((key) => [key, asked.get(`label.${key}`)]).filter(([key, value]) => labelValues.get(key).has(value))),
    thread: laneIds.find((id) => String(id) === asked.get("thread")) ?? 0,
    by: labelValues.has(asked.get("by")) ? asked.get("by") : usualKey,
    range: data.timeline && step("from") < step("to") ? [step("from"), step("to")] : null,
    zoom: asked.get("zoom")?.split(".").map((id) => whole(id, nameCount())) ?? [],
    chosen: whole(asked.get("function"), FUNCTIONS),
    sort: ["self", "total", "change"].find((key) => key === asked.get("sort")) ?? "self",
  });
}

function writeView() {
  const seconds = (step) => +(step * data.timeline.stepMillis / 1000).toFixed(3);
  const fragment = String(new URLSearchParams([
    view.type !== data.shown && ["value", data.types[view.type][0]],
    ...[...view.labels].map(([key, value]) => [`label.${key}`, value]),
    view.thread && ["thread", view.thread],
    view.by !== usualKey && ["by", view.by],
    view.range && ["from", seconds(view.range[0])],
    view.range && ["to", seconds(view.range[1])],
    ...SWITCHES.map((name) => view[name] && [name, 1]),
    view.search && ["search", view.search],
    view.zoom.length && ["zoom", view.zoom.join(".")],
    view.chosen >= 0 && ["function", view.chosen],
    view.sort !== "self" && ["sort", view.sort],
  ].filter(Boolean)));
  if (isFramed) parent.postMessage(fragment, "*");
  else if (fragment !== location.hash.slice(1)) history.pushState(null, "", `#${fragment}`);
}

// A burst of keys makes one entry in the history; browsers refuse a flood of them.
let pendingWrite;
function change(changes) {
  Object.assign(view, changes);
  draw();
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(writeView, 200);
}

function restoreView() {
  clearTimeout(pendingWrite);
  readView();
  draw();
}
