// The memory figures in words, and the flame graph of the keepers.
const MEMORY_GROUPS = {
  "": ["The process", {
    rss_bytes: "Resident", peak_rss_bytes: "Resident at the peak", anon_bytes: "Resident heap and stacks",
    file_bytes: "Resident files and shared memory", swap_bytes: "Swapped out", virtual_bytes: "Address space",
  }],
  heap: ["Rust's heap", {
    live_bytes: "Live now", live_objects: "Live blocks", allocated_bytes: "Allocated since the start", allocations: "Allocations since the start",
    frees: "Frees since the start", dump_live_bytes: "Live now for sigdump's dumps", dump_allocated_bytes: "Allocated by sigdump's dumps",
  }],
  cgroup: ["The cgroup", {
    usage_bytes: "In use", limit_bytes: "Limit", peak_bytes: "In use at the peak", anon_bytes: "Heaps and stacks",
    file_bytes: "Page cache", oom_kills: "Processes killed for memory", version: "cgroup version",
  }],
  smaps: ["Pages", {
    pss_bytes: "Resident, with shared pages divided (PSS)", private_dirty_bytes: "Private and written to",
    lazy_free_bytes: "Freed, but not yet taken back", anon_huge_pages_bytes: "In huge pages",
  }],
  malloc: ["glibc's malloc", { in_use_bytes: "In use", free_bytes: "Free, but kept", system_bytes: "Taken from the system" }],
  limit: ["Other limits", { machine_bytes: "The machine's memory", virtual_bytes: "Address space (ulimit -v)" }],
};

function memoryView(memory) {
  const drawGroup = ([group, [title, names]]) => {
    const figures = (group ? memory[group] : memory) ?? {};
    const rows = Object.entries(names).filter(([name]) => name in figures)
      .map(([name, text]) => element("p", {}, `${text} `, element("b", {}, figure(figures[name], name.endsWith("_bytes") ? "bytes" : ""))));
    return rows.length ? [element("section", {}, element("h2", {}, title), ...rows)] : [];
  };
  const hint = element("p", { className: "hint" }, "To see which field keeps the memory, take a snapshot and read it, or start a RETAINED profile.");
  return { content: [hint, element("div", { id: "memory" }, ...Object.entries(MEMORY_GROUPS).flatMap(drawGroup))] };
}

// The same markup as in a stored diagnosis.
function keepersSection({ height, boxes }) {
  return element("section", {}, element("h2", {}, "Who keeps the heap"),
    element("div", { className: "keepers", style: `height:${height}px` }, ...boxes.map((box) => element("div", box))),
    element("p", { className: "hint" }, "Orange boxes keep the memory, and width is bytes. A shared value is drawn under the first owner that was found."));
}
