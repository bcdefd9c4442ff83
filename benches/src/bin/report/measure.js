// Added to a report. Each time runs from the event until the picture is painted.
const byId = (id) => document.getElementById(id);
const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
while (byId("loading")) await painted();
await painted();
const rows = [`| Opening, ms | ${Math.round(performance.now())} |`];

function drag(round) {
  const { left, width } = byId("track").getBoundingClientRect();
  const at = (type, part) => byId("track").dispatchEvent(new PointerEvent(type, { pointerId: 1, clientX: left + width * part }));
  at("pointerdown", 0.02 * round);
  at("pointerup", 0.2 + 0.08 * round);
}

function search(round) {
  byId("search").value = ["f", "method", "number_1", "module7", "tokio", "shop", "wrapper", "e", "_25"][round];
  byId("search").dispatchEvent(new Event("input"));
}

async function measure(what, act) {
  const times = [];
  for (let round = 0; round < 9; round++) {
    const start = performance.now();
    act(round);
    await painted();
    times.push(Math.round(performance.now() - start));
  }
  times.sort((a, b) => a - b);
  rows.push(`| ${what}, ms | ${times[4]}, at worst ${times[8]} |`);
  byId("whole").click();
  byId("search").value = "";
  byId("search").dispatchEvent(new Event("input"));
  await painted();
}

await measure("A search", search);
await measure("A drag", drag);
byId("all").click();
await painted();
await measure("A search with all frames", search);
await measure("A drag with all frames", drag);
console.log(`MEASURED${rows.join(";")}`);
