// Starting and stopping dumps, and saying why one was refused.
const QUESTIONS = {
  CPU: "Where does CPU time go?",
  WALL: "Where does each thread spend its time, running or waiting?",
  LOCK: "Who waits for a lock, and for how long?",
  AWAIT: "Where do requests spend the time in which they wait?",
  ALLOC: "Who allocates during this window?",
  HEAP: "Who allocated what is live now? This one is immediate.",
  ITIMER: "Where does CPU time go? Sampled by the pprof crate, at a higher cost than CPU.",
  TASKS: "Where do async tasks wait? This one is immediate.",
  RETAINED: "Which field keeps the memory now? This one is immediate.",
};
const isImmediate = (mode) => ["HEAP", "TASKS", "RETAINED"].includes(mode);

// The last refusal, and how things stood just after it. It is shown until they change.
let refusal = null;

function showRefusal(error) {
  refusal = error?.status ? { status: error.status } : null;
  $("refusal").textContent = refusal ? error.message : "";
}

function reviewRefusal(situation) {
  if (!refusal) return;
  refusal.situation ??= situation;
  if (refusal.situation !== situation || (refusal.status === 409 && !running)) showRefusal(null);
}

function showOrder() {
  const { mode, unavailable } = service.modes.find(({ mode }) => mode === $("mode").value);
  const mustWait = running && !isImmediate(mode), hadFocus = document.activeElement;
  const wait = mustWait && `One profile runs at a time. Stop the ${running.mode} profile, or wait for its end.`;
  $("question").textContent = unavailable || wait || QUESTIONS[mode] || "";
  $("duration").disabled = isImmediate(mode);
  $("start").disabled = Boolean(unavailable || mustWait);
  $("running").hidden = !running;
  if (hadFocus === $("start") && mustWait) $("stop").focus();
  if (hadFocus === $("stop") && !running) $("start").focus();
  if (!running) return;
  // By the service's clock, which may differ from the browser's.
  const elapsed = (service.time - running.triggerTime) / 1000, left = Math.ceil(running.duration - elapsed);
  Object.assign($("progress"), { max: running.duration || 1, value: elapsed });
  $("left").textContent = `${running.mode} profile: ${left > 0 ? `${left} s left` : "writing the files"}`;
}

// A button that is disabled would lose the focus, so a busy one only looks so.
async function order(button, path, body) {
  if (button.ariaBusy) return;
  showRefusal(null);
  button.ariaBusy = "true";
  await ask(path, { method: "POST", body: JSON.stringify(body) }).catch(showRefusal);
  await refresh();
  button.ariaBusy = null;
}

// A quick dump is over before the second click of a double click.
$("orders").addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
$("order").onsubmit = (event) => {
  event.preventDefault();
  order($("start"), "profiler", { mode: $("mode").value, duration: $("duration").valueAsNumber });
};
$("order").oninput = () => showRefusal(null);
$("mode").onchange = showOrder;
$("stop").onclick = () => order($("stop"), "stop");
$("snapshot").onclick = () => order($("snapshot"), "snapshots");
$("recent").onclick = () => order($("recent"), "recent");
