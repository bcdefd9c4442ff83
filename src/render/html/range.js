// Choosing a range of the timeline, by dragging or with the keys.
function drawRange(range) {
  const { millis, gaps } = data.timeline, steps = range ?? [0, data.timeline.steps], [from, to] = steps.map(stepTime);
  const text = `${clock(from)} to ${clock(to)} UTC, ${figure(1e6 * recordedMillis(steps), "nanoseconds")}${gaps.length ? " recorded" : ""}`;
  $("range").textContent = $("track").ariaValueText = text;
  $("track").ariaValueNow = Math.round(100 * from / millis);
  $("band").hidden = !range;
  $("band").style.cssText = `left:${100 * from / millis}%;width:${100 * (to - from) / millis}%`;
  $("whole").disabled = $("compare").disabled = !range;
}

function millisAt({ clientX }) {
  const { left, width } = $("track").getBoundingClientRect();
  return Math.max(0, Math.min(1, (clientX - left) / width)) * data.timeline.millis;
}

// Where the pointer went down, while it is down.
let dragStart = null;

// The steps between there and `event`. A click or a tap leaves the range as it is.
function draggedRange(event) {
  if (Math.abs(event.clientX - dragStart.clientX) < (event.pointerType === "touch" ? 10 : 3)) return view.range;
  const { steps, stepMillis, millis } = data.timeline;
  const [from, to] = [dragStart, event].map(millisAt).sort((a, b) => a - b).map((at) => (at < millis ? Math.round(at / stepMillis) : steps));
  return [Math.min(from, steps - 1), Math.min(steps, Math.max(to, from + 1))];
}

function showReading(event) {
  const at = millisAt(event), plot = plots.find(({ row }) => row.getBoundingClientRect().bottom >= event.clientY);
  if (!plot) return hideTip();
  const bar = Math.min(plot.bars.length - 1, Math.floor(at / stepTime(plot.edges[1])));
  const isGap = data.timeline.gaps.some(([from, to]) => from <= at && at < to);
  showTip(`${clock(at)}  ${isGap ? "not recorded" : `${plot.title}: ${plot.format(plot.bars[bar])}`}`, event.clientX, event.clientY);
}

$("track").onpointerdown = (event) => {
  if (event.button !== 0) return;
  dragStart = event;
  $("track").setPointerCapture(event.pointerId);
};
$("track").onpointermove = (event) => {
  if (dragStart) drawRange(draggedRange(event));
  showReading(event);
};
$("track").onpointerup = (event) => {
  if (dragStart) change({ range: draggedRange(event) });
  dragStart = null;
};
$("track").onpointercancel = () => {
  dragStart = null;
  drawRange(view.range);
};
$("track").onpointerleave = hideTip;

// The arrows move the range, and with Shift its end. Up and down move it by a single step.
$("track").onkeydown = (event) => {
  const { steps } = data.timeline, stride = Math.max(1, Math.round(steps / 50));
  const by = { ArrowLeft: -stride, ArrowRight: stride, ArrowDown: -1, ArrowUp: 1, Home: -steps, End: steps }[event.key];
  if (event.altKey || event.metaKey || event.ctrlKey || (by === undefined && event.key !== "Escape")) return;
  event.preventDefault();
  event.stopPropagation();
  if (by === undefined) return change({ range: null });
  const first = Math.max(1, Math.round(steps / 10)), isFromEnd = ["ArrowLeft", "ArrowDown", "End"].includes(event.key);
  if (!view.range) return change({ range: isFromEnd ? [steps - first, steps] : [0, first] });
  const [from, to] = view.range, moved = Math.max(-from, Math.min(steps - to, by));
  change({ range: event.shiftKey ? [from, Math.max(from + 1, Math.min(steps, to + by))] : [from + moved, to + moved] });
};
$("whole").onclick = () => {
  change({ range: null });
  $("track").focus({ preventScroll: true });
};
$("compare").onchange = () => change({ compare: $("compare").checked, sort: $("compare").checked ? "change" : "self" });
