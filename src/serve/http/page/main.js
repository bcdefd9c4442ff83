// Following the service: what it is, what runs, and its history.
let service, running, timer;
let round = 0;

// All of a status but the time. A restart may change any of it and keep the pid, as in a container.
const settingsOf = (status) => JSON.stringify({ ...status, time: 0 });

function showService(status) {
  document.title = $("title").textContent = `${status.service}: profiler`;
  $("facts").replaceChildren(...Object.entries({ ...status.labels, pid: status.pid })
    .map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
  $("mode").replaceChildren(...status.modes.map(({ mode }) => element("option", { value: mode }, mode)));
  $("mode").value = status.defaultMode;
  $("duration").max = Math.max(1, Math.floor(status.maxDuration));
  $("duration").value = Math.max(1, Math.floor(status.defaultDuration));
  $("recent").hidden = !status.recent;
  $("recent").textContent = `Save the last ${status.recent} s`;
  $("links").replaceChildren("Now:", ...Object.keys(LIVE).map((path) => viewerLink(path, path)),
    ...(recall("token") ? [] : [fileLink("debug/pprof/", "/debug/pprof")]));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  try {
    const read = async (path) => (await ask(path, { signal: AbortSignal.timeout(15000) })).json();
    const status = await read("status");
    if (mine !== round) return;
    if (settingsOf(status) !== settingsOf(service)) showService(status);
    service = status;
    $("gate").hidden = true;
    $("unlocked").hidden = false;
    showViewer();
    const [{ profilingList }, { snapshotList, crashList }] = await Promise.all([read("profiler"), read("snapshots")]);
    if (mine !== round) return;
    running = profilingList.find((dump) => dump.status === "RUNNING" && isOfThisRun(dump) && dump.duration);
    const dumps = [...profilingList, ...snapshotList, ...crashList].sort((a, b) => b.triggerTime - a.triggerTime);
    showHistory(dumps);
    reviewRefusal(settingsOf(status) + dumps.find((dump) => dump.status === "FINISHED")?.triggerTime);
    $("offline").textContent = "";
    resumeViewer();
  } catch (error) {
    if (mine !== round) return;
    running = undefined;
    // The service that refused may be gone.
    if (!error.status) showRefusal(null);
    if (error.status === 401) return showGate();
    $("offline").textContent = explain(error);
  }
  if (service) showOrder();
  if (!document.hidden) timer = setTimeout(refresh, running ? 500 : 2000);
}

document.onvisibilitychange = () => document.hidden || refresh();
refresh();
