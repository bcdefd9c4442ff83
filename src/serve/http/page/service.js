// Asking the service. Whatever it answers goes into the page as text, never as markup.
const base = location.origin + location.pathname.replace(/\/?$/, "/");

// What outlasts a reload stays in this tab. A cookie would go to every other port of the host.
// A browser may refuse to store anything, and then the page's memory has to do.
const kept = new Map();
function keep(name, value) {
  kept.set(name, value);
  try { sessionStorage.setItem(`${base} ${name}`, value); } catch { /* See above. */ }
}
function recall(name) {
  try { return kept.get(name) ?? sessionStorage.getItem(`${base} ${name}`); } catch { return null; }
}

async function ask(path, options = {}) {
  const headers = recall("token") ? { Authorization: `Bearer ${recall("token")}` } : {};
  const response = await fetch(base + path, { ...options, headers });
  if (response.ok) return response;
  // A proxy answers so for a service that is down.
  if ([502, 504].includes(response.status)) throw new Error("no answer");
  const text = await response.text();
  let message = `${response.status} ${text.slice(0, 300)}`;
  try { message = JSON.parse(text).errors.join("; "); } catch { /* A proxy's answer is shown as it is. */ }
  throw Object.assign(new Error(message), { status: response.status });
}

const explain = (error) => (error.status ? error.message : "The service does not answer; what is shown may be out of date.");
const fileName = (path) => path.split("/").pop();

// As bytes of no type, so that the browser runs none of it with the page's rights.
function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

const download = (path, onerror) => ask(path).then(async (response) => save(fileName(path), await response.blob())).catch(onerror);

// A link cannot carry the token. So with a token, a click fetches the file and saves it, and a new tab gets this page.
function fileLink(path, text, onerror) {
  if (!recall("token")) return element("a", { href: base + path, target: "_blank", key: path }, text);
  const onclick = (event) => {
    event.preventDefault();
    download(path, onerror);
  };
  return element("a", { href: `#${path}`, key: path, onclick }, text);
}

const viewerLink = (path, text) => element("a", { href: `#${path}`, key: `#${path}` }, text);

function showGate() {
  $("gate-hint").textContent = recall("token") ? "That token is wrong." : "The value of SIGDUMP_HTTP_TOKEN.";
  $("offline").textContent = "";
  $("unlocked").hidden = true;
  $("gate").hidden = false;
  $("token").focus();
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  // No token has other characters, and a header could not carry them.
  keep("token", $("token").value.trim().replace(/[^!-~]/g, "?"));
  $("token").value = "";
  refresh();
};
