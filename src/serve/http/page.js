"use strict";
// Whatever comes from the service goes into the page as text, never as markup.
const $ = (selector) => document.querySelector(selector);
const base = location.origin + location.pathname.replace(/\/?$/, "/");
const QUESTIONS = {
  CPU: "Where does CPU time go?",
  WALL: "Where does each thread spend its time, running or waiting?",
  LOCK: "Who waits for a lock, and for how long?",
  ALLOC: "Who allocates during this window?",
  HEAP: "Who allocated what is live now? This one is immediate.",
  ITIMER: "Where does CPU time go? Sampled by the pprof crate, at a higher cost than CPU.",
};
const FILES = [[".html", "report"], [".svg", "svg"], [".pb.gz", "pprof"], [".folded", "folded"], [".json", "json"]];
// The token lives in this tab only. A cookie would go to every other port of the host.
let token = "";
let service, running, shown, timer;
let round = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(base + path, { ...options, headers });
  if (response.ok) return response;
  const text = await response.text();
  let message = `${response.status} ${text.slice(0, 300)}`;
  try { message = JSON.parse(text).errors.join("; "); } catch { /* A proxy's answer is shown as it is. */ }
  throw Object.assign(new Error(message), { status: response.status });
}

// A link cannot carry the token, so with one the file is fetched here. A report then goes into a
// sandbox, as it does when it is served, and all else is saved.
async function openWithToken(path) {
  const name = path.split("?")[0].split("/").pop();
  const tab = name.endsWith(".html") ? window.open() : null;
  try {
    const response = await ask(path);
    if (tab) {
      const frame = element("iframe", { sandbox: "allow-scripts", srcdoc: await response.text() });
      frame.style = "position: fixed; inset: 0; width: 100%; height: 100%; border: 0";
      tab.document.title = name;
      tab.document.body.append(frame);
    } else {
      const href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
      element("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    }
  } catch (error) {
    tab?.close();
    $("#refusal").textContent = error.message;
  }
}

function link(path, text) {
  const onclick = (event) => {
    if (!token) return;
    event.preventDefault();
    openWithToken(path);
  };
  return element("a", { href: base + path, target: "_blank", onclick }, text);
}

function row(dump) {
  const cell = (className, ...content) => element("td", { className }, ...content);
  const files = FILES.flatMap(([ending, text]) => dump.files
    .filter((file) => file.endsWith(ending))
    .map((file) => link(`${dump.mode ? "profiler" : "snapshots"}/${file}`, text)));
  return element("tr", {},
    cell("", new Date(dump.triggerTime).toISOString().slice(0, 19).replace("T", " ")),
    cell("", dump.mode ?? "snapshot"),
    cell("", dump.duration || ""),
    element("td", { className: "trigger", title: dump.trigger ?? "" }, dump.trigger ?? ""),
    cell("", dump.pid),
    cell(dump.status, dump.status),
    cell("name", dump.message ?? "", element("div", {}, dump.notes ?? "")),
    cell("", ...files));
}

function showService(status) {
  document.title = $("h1").textContent = `${status.service}: profiler`;
  $("#facts").replaceChildren(...Object.entries({ ...status.labels, pid: status.pid })
    .map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
  $("#mode").replaceChildren(...status.modes.map(({ mode }) => element("option", { value: mode }, mode)));
  $("#mode").value = status.defaultMode;
  $("#duration").max = Math.max(1, Math.floor(status.maxDuration));
  $("#duration").value = Math.max(1, Math.floor(status.defaultDuration));
  $("#recent").hidden = !status.recent;
  $("#recent").textContent = `Save the last ${status.recent} s`;
  $("#links").replaceChildren(link("debug/pprof/goroutine?debug=1", "threads"), link("memory", "memory"),
    ...(token ? [] : [link("debug/pprof/", "/debug/pprof")]));
}

function showOrder() {
  const { mode, unavailable } = service.modes.find(({ mode }) => mode === $("#mode").value);
  $("#question").textContent = unavailable ?? QUESTIONS[mode] ?? "";
  $("#duration").disabled = mode === "HEAP";
  $("#start").disabled = Boolean(unavailable || $("#start").dataset.busy || (running && mode !== "HEAP"));
}

function showProgress() {
  $("#running").hidden = !running;
  if (!running) return;
  // By the service's clock, which may differ from the browser's.
  const elapsed = (service.time - running.triggerTime) / 1000;
  const left = Math.ceil(running.duration - elapsed);
  Object.assign($("progress"), { max: running.duration || 1, value: elapsed });
  $("#running span").textContent = `${running.mode} profile: ${left > 0 ? `${left} s left` : "writing the files"}`;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  try {
    const read = async (path) => (await ask(path, { signal: AbortSignal.timeout(15000) })).json();
    const status = await read("status");
    if (mine !== round) return;
    if (status.pid !== service?.pid || status.service !== service?.service) showService(status);
    service = status;
    $("#gate").hidden = true;
    $("main").hidden = false;
    const [{ profilingList }, { snapshotList }] = await Promise.all([read("profiler"), read("snapshots")]);
    if (mine !== round) return;
    running = profilingList.find((dump) => dump.status === "RUNNING" && dump.pid === status.pid && dump.duration);
    const dumps = [...profilingList, ...snapshotList].sort((a, b) => b.triggerTime - a.triggerTime);
    // Rows are left alone while nothing changes, so that their text can be selected.
    if (shown !== (shown = JSON.stringify(dumps))) $("#history").replaceChildren(...dumps.map(row));
    $("#empty").hidden = dumps.length > 0;
    $("#offline").textContent = "";
  } catch (error) {
    if (mine !== round) return;
    running = undefined;
    if (error.status === 401) return showGate();
    $("#offline").textContent = error.status ? error.message : "The service does not answer; what is shown may be out of date.";
  }
  if (service) showOrder();
  showProgress();
  if (!document.hidden) timer = setTimeout(refresh, running ? 500 : 2000);
}

function showGate() {
  $("#gate-hint").textContent = token ? "That token is wrong." : "The value of SIGDUMP_HTTP_TOKEN.";
  $("#offline").textContent = "";
  $("main").hidden = true;
  $("#gate").hidden = false;
  $("#token").focus();
}

async function order(button, path, body) {
  $("#refusal").textContent = "";
  button.disabled = button.dataset.busy = true;
  try {
    const dump = await (await ask(path, { method: "POST", body: JSON.stringify(body) })).json();
    // The history does not say which sections a snapshot lacks.
    if (!dump.mode) $("#refusal").textContent = dump.message ?? "";
  } catch (error) {
    $("#refusal").textContent = error.message;
  }
  delete button.dataset.busy;
  button.disabled = false;
  refresh();
}

$("#unlock").onsubmit = (event) => {
  event.preventDefault();
  // No token has other characters, and a header could not carry them.
  token = $("#token").value.trim().replace(/[^!-~]/g, "?");
  $("#token").value = "";
  refresh();
};
$("#order").onsubmit = (event) => {
  event.preventDefault();
  order($("#start"), "profiler", { mode: $("#mode").value, duration: $("#duration").valueAsNumber });
};
$("#mode").onchange = showOrder;
$("#snapshot").onclick = () => order($("#snapshot"), "snapshots");
$("#recent").onclick = () => order($("#recent"), "recent");
document.onvisibilitychange = () => document.hidden || refresh();
refresh();
