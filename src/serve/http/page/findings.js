// The findings that lead the page: each stays until a later dump, which could have seen it, does not have it.

// The same markup as in a report.
function chainPicture(steps) {
  const drawStep = ({ who, what, place }) => element("div", {}, element("b", {}, who), ` ${what} `, element("samp", {}, place ?? ""));
  const drawLevel = (level) => element("div", {}, ...steps.filter((step) => step.level === level).map(drawStep));
  return element("figure", { className: "chain" }, ...[...new Set(steps.map(({ level }) => level))].map(drawLevel));
}

function findingItems(findings) {
  return findings.map(({ code, summary, evidence, advice, chain }) => element("li", {},
    element("details", {}, element("summary", {}, element("code", {}, code), " ", summary), element("pre", {}, evidence.join("\n"))),
    ...(chain ? [chainPicture(chain)] : []),
    element("p", {}, advice)));
}

// A snapshot sees all that one look can prove. What was found in samples needs another profile of the same mode.
const needsSamples = ({ code, figures }) => ["long-poll", "cpu-spike", "cpu-starved"].includes(code) || Boolean(figures?.profiled_seconds);
const couldSee = (later, dump, finding) => kindOf(later) === kindOf(dump) || (later.kind === "snapshot" && !needsSamples(finding));
const repeats = (later, { code, subject }) => later.findings.some((other) => other.code === code && other.subject === subject);

// Of one run's dumps, the newest first: each dump that has findings which no later dump has settled, with only those.
function standingFindings(dumps) {
  const isSettled = (finding, at) => dumps.slice(0, at).some((later) => couldSee(later, dumps[at], finding) || repeats(later, finding));
  return dumps.map((dump, at) => ({ ...dump, findings: dump.findings.filter((finding) => !isSettled(finding, at)) })).filter(({ findings }) => findings.length);
}

function ageOf(dump) {
  const minutes = Math.floor((service.time - dump.triggerTime) / 60000);
  if (minutes < 1) return "under a minute ago";
  return `${minutes < 120 ? counted(minutes, "minute") : minutes < 2880 ? counted(Math.floor(minutes / 60), "hour") : counted(Math.floor(minutes / 1440), "day")} ago`;
}

// In a container every run has the same pid.
const isOfThisRun = (dump) => dump.pid === service.pid && dump.triggerTime >= service.startTime;
const otherRunOf = (dump) => (dump.triggerTime < service.startTime ? "An earlier run" : "Another process");

function drawFindings(current, crashes, others) {
  const name = (dump) => `${dump.mode ? `${dump.mode} profile` : dump.kind} of ${startOf(dump)} UTC`;
  const heading = (dump, text) => element("div", { className: "bar" }, element("h2", {}, text), element("span", { className: "hint" }, ageOf(dump)), ...readingLinks(dump).slice(0, 1));
  const list = (items) => element("ul", { className: "findings" }, ...items);
  const codesOf = (dump) => [...new Set(dump.findings.map(({ code }) => code))].join(", ");
  return [
    ...current.flatMap((dump) => [heading(dump, `Findings of the ${name(dump)}`), list(findingItems(dump.findings))]),
    ...crashes.flatMap((dump) => [heading(dump, `Crashed at ${startOf(dump)} UTC (pid ${dump.pid})`), list([element("li", {}, dump.message ?? dump.trigger ?? "")])]),
    ...others.map((dump) => element("p", { className: "earlier" },
      `${otherRunOf(dump)} (pid ${dump.pid}) had ${codesOf(dump)} ${ageOf(dump)}. `, ...readingLinks(dump).slice(0, 1))),
  ];
}

function showFindings(dumps) {
  const finished = dumps.filter((dump) => dump.status === "FINISHED" && dump.kind !== "crash").sort((a, b) => b.finishedTime - a.finishedTime);
  const others = finished.filter((dump) => !isOfThisRun(dump));
  const leading = [
    standingFindings(finished.filter(isOfThisRun)),
    dumps.filter((dump) => dump.kind === "crash").slice(0, 1),
    standingFindings(others.filter((dump) => dump.pid === others[0].pid)).slice(0, 1),
  ];
  redrawIfChanged($("findings"), [leading, leading.flat().map(ageOf)], () => drawFindings(...leading));
}
