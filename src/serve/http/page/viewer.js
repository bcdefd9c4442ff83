// Reading inside the page: threads, tasks, memory, snapshots and, with a token, reports.
// The fragment says what is open. After a `?` it has the view of a report.
const LIVE = { threads: "Threads", tasks: "Async tasks", memory: "Memory" };
const STORED = /^(snapshots|profiler)\/\w[\w.-]*$/;
let opened = null;

function askedPath() {
  const [path] = location.hash.slice(1).split("?");
  return Object.hasOwn(LIVE, path) || STORED.test(path) ? path : "";
}

// In a sandbox, as it is when it is served.
function reportView(path, html) {
  const frame = element("iframe", { sandbox: "allow-scripts", title: "Report", name: location.hash.split("?")[1] ?? "", srcdoc: html });
  onmessage = ({ source, data }) => {
    if (source === frame.contentWindow && typeof data === "string") history.replaceState(null, "", `#${path}${data && "?"}${data}`);
  };
  return { content: [frame], tools: [element("button", { id: "save", onclick: () => save(fileName(path), html) }, "Save")] };
}

// A file that only another program can show.
function fileView(path) {
  const button = element("button", { id: "save", className: "main", onclick: () => download(path, showViewerError) }, "Save this file");
  return { content: [element("section", {}, button)] };
}

// The lines are those of the command, which marks own frames with `>`.
function textView(path, { findings, keepers, folded, all }) {
  const drawLine = (line) => element("div", { className: /^ *> /.test(line) ? "own" : /^ *…/.test(line) ? "fold" : "" }, line || " ");
  const text = element("section", { id: "text" }), toggle = element("input", { id: "all", type: "checkbox" });
  toggle.onchange = () => {
    text.replaceChildren();
    for (const line of toggle.checked ? all : folded) text.append(drawLine(line));
  };
  toggle.onchange();
  const isStored = STORED.test(path);
  return {
    content: [element("ul", { className: "findings" }, ...findingItems(findings)), ...(keepers ? [keepersSection(keepers)] : []), text, ...(isStored ? [element("section", {}, stateSection(path))] : [])],
    tools: [element("label", {}, toggle, " All frames"), ...(isStored ? [fileLink(path, "json", showViewerError)] : [])],
  };
}

async function readView(path) {
  if (path.endsWith(".html")) return reportView(path, await (await ask(path)).text());
  if (STORED.test(path) && !path.endsWith(".json")) return fileView(path);
  if (path === "memory") return memoryView(await (await ask(path)).json());
  return textView(path, await (await ask(`page/${path}`)).json());
}

function showViewerError(error) {
  $("viewer-error").textContent = explain(error);
  opened.isUnanswered = !error.status;
}

// The service answers again. What could not be read meanwhile is read now.
function resumeViewer() {
  if (!opened.isUnanswered) return;
  opened.isUnanswered = false;
  $("viewer-error").textContent = "";
  if (!$("content").firstChild) load();
}

async function load() {
  const mine = opened = { path: askedPath() };
  $("viewer-error").textContent = "";
  $("viewer-time").textContent = "Reading…";
  try {
    const { content, tools = [] } = await readView(mine.path);
    if (mine !== opened) return;
    $("content").replaceChildren(...content);
    $("tools").replaceChildren(...tools);
    $("viewer-time").textContent = $("again").hidden ? "" : `read at ${new Date().toISOString().slice(11, 19)} UTC`;
  } catch (error) {
    if (mine !== opened) return;
    $("viewer-time").textContent = "";
    showViewerError(error);
  }
}

// Another site may link to this page, but must not make the service work. So until the reader has
// used the page in this tab, what is live waits for its button.
function showViewer() {
  const path = askedPath(), left = opened?.path;
  if (path === left) return;
  opened = { path };
  $("viewer").hidden = !path;
  $("overview").hidden = Boolean(path);
  document.body.classList.toggle("framing", path.endsWith(".html"));
  for (const id of ["content", "tools", "viewer-error", "viewer-time"]) $(id).replaceChildren();
  if (!path) return [...document.links].find((link) => link.key === `#${left}`)?.focus();
  $("viewer-title").textContent = LIVE[path] ?? fileName(path);
  $("again").hidden = STORED.test(path);
  $("back").focus();
  if ($("again").hidden || recall("used")) load();
  else $("content").append(element("section", {}, "Press ", element("b", {}, "Read now"), " to see this. A link alone never makes the service work."));
}

$("again").onclick = load;
addEventListener("click", () => keep("used", "yes"), true);
onhashchange = () => service && showViewer();
