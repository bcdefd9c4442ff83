// The list of dumps, and above all else what the newest of them has found.
const FILES = [[".svg", "svg"], [".pb.gz", "pprof"], [".folded", "folded"], [".json", "json"]];
const startOf = (dump) => new Date(dump.startTime).toISOString().slice(0, 19).replace("T", " ");
const kindOf = (dump) => dump.mode ?? dump.kind;
const pathsOf = (dump, ending) => dump.files.filter((file) => file.endsWith(ending)).map((file) => `${dump.mode ? "profiler" : "snapshots"}/${file}`);

// The same markup as in a report.
function findingItems(findings) {
  return findings.map(({ code, summary, evidence, advice }) => element("li", {},
    element("details", {}, element("summary", {}, element("code", {}, code), " ", summary), element("pre", {}, evidence.join("\n"))),
    element("p", {}, advice)));
}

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
    cell("pid", dump.pid),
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

function drawFindings(newest, crash) {
  const heading = (dump, text) => element("div", { className: "bar" }, element("h2", {}, text), ...readingLinks(dump).slice(0, 1));
  const list = (items) => element("ul", { className: "findings" }, ...items);
  const name = (dump) => `${dump.mode ? `${dump.mode} profile` : dump.kind} of ${startOf(dump)} UTC`;
  return [
    ...(crash ? [heading(crash, `Crashed at ${startOf(crash)} UTC`), list([element("li", {}, crash.message ?? crash.trigger ?? "")])] : []),
    ...(newest?.findings.length ? [heading(newest, `Findings of the ${name(newest)}`), list(findingItems(newest.findings))] : []),
  ];
}

// `dumps` has the newest first.
function showHistory(dumps) {
  const finished = dumps.filter((dump) => dump.status === "FINISHED").sort((a, b) => b.finishedTime - a.finishedTime);
  const leading = [finished[0], dumps.find((dump) => dump.kind === "crash")];
  redrawIfChanged($("findings"), leading, () => drawFindings(...leading));
  redrawIfChanged($("history"), dumps, () => dumps.map(dumpRow));
  $("empty").hidden = dumps.length > 0;
}
