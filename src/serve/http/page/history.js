// The list of dumps.
const FILES = [[".svg", "svg"], [".pb.gz", "pprof"], [".folded", "folded"], [".json", "json"]];
const startOf = (dump) => new Date(dump.startTime).toISOString().slice(0, 19).replace("T", " ");
const kindOf = (dump) => dump.mode ?? dump.kind;
const pathsOf = (dump, ending) => dump.files.filter((file) => file.endsWith(ending)).map((file) => `${dump.mode ? "profiler" : "snapshots"}/${file}`);

// With a token, a report opens inside this page.
function readingLinks(dump) {
  const reportLink = (path) => (recall("token") ? viewerLink(path, "report") : fileLink(path, "report"));
  return [...pathsOf(dump, ".json").map((path) => viewerLink(path, "read")), ...pathsOf(dump, ".html").map(reportLink)];
}

function dumpRow(dump) {
  const cell = (className, ...content) => element("td", { className }, ...content);
  const files = FILES.flatMap(([ending, text]) => pathsOf(dump, ending).map((path) => fileLink(path, text, showRefusal)));
  const status = dump.kind === "crash" ? "CRASHED" : dump.kind === "snapshot" && dump.message ? "INCOMPLETE" : dump.status;
  const codes = [...new Set(dump.findings.map(({ code }) => code))].flatMap((code) => [element("code", {}, code), " "]);
  return element("tr", {},
    cell("started", startOf(dump)),
    cell("", kindOf(dump)),
    cell("seconds", dump.duration || ""),
    element("td", { className: "trigger", title: dump.trigger ?? "" }, dump.trigger ?? ""),
    cell("pid", dump.pid, ...(dump.triggerTime < service.startTime ? [element("span", { className: "hint" }, " earlier run")] : [])),
    cell(status, status),
    cell("links", ...[...readingLinks(dump), ...files].flatMap((link) => [link, " "])),
    cell("name", ...codes, dump.message ?? "", element("div", {}, dump.notes ?? "")));
}

// What is drawn is left alone while it does not change, so that its text can be selected.
function redrawIfChanged(parent, source, draw) {
  const now = JSON.stringify([source, Boolean(recall("token"))]);
  if (parent.source !== now) keepingFocus(parent, () => parent.replaceChildren(...draw()));
  parent.source = now;
}

// `dumps` has the newest first.
function showHistory(dumps) {
  showFindings(dumps);
  redrawIfChanged($("history"), [dumps, service.startTime], () => dumps.map(dumpRow));
  $("empty").hidden = dumps.length > 0;
}
