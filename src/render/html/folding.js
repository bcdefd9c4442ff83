// The tree of own code, in which each run of other frames is one node.
// Past the functions, names stand for such runs:
//   between own frames, or above the first   FUNCTIONS
//   below the innermost own frame            one for each function that the run begins with
//   a stack without own code                 one for each crate
function nameCount() { return 2 * FUNCTIONS + 1 + data.homes.length; }
const BETWEEN = FUNCTIONS, BELOW = FUNCTIONS + 1, OUTSIDE = 2 * FUNCTIONS + 1;
const isFold = (name) => name >= FUNCTIONS;

// What own code calls is charged to it.
function chargedNode(tree, node) {
  return tree.name[node] >= BELOW && tree.name[node] < OUTSIDE ? tree.parent[node] : node;
}

// Each node gets a `source`: its node in the full tree, or for a run the innermost of them.
// For each node of the full tree, `anchor` is the nearest node here that is not a run, and `run` the
// first frame that was folded since. An inlined frame of std begins no run; it is part of its caller.
function foldTree() {
  const { size, parent, name, frame, leaves } = fullTree;
  const isMarker = data.names.map((_, id) => homeOf(id).kind === "marker");
  const isPartOfCaller = frames.name.map((id, at) => frames.isInlined[at] && homeOf(id).kind === "std");
  const isCrate = data.names.map((_, id) => homeOf(id).kind === "crate");
  let room = 1 + leaves.length;
  for (let node = 1; node < size; node++) room += isOwn[name[node]] || isMarker[name[node]] ? 2 : 0;
  const tree = emptyTree(room, leaves.length), source = new Int32Array(room);
  const anchor = new Int32Array(size), run = new Int32Array(size);
  const add = (above, id, at, node) => {
    source[tree.size] = node;
    return addNode(tree, above, id, at);
  };
  const isOwnNode = (node) => node > 0 && isOwn[tree.name[node]];
  for (let node = 1; node < size; node++) {
    const above = parent[node];
    // Markers such as [running] are kept where they begin a stack.
    if (isOwn[name[node]] || (isMarker[name[node]] && !run[above] && !isOwnNode(anchor[above]))) {
      anchor[node] = add(run[above] ? add(anchor[above], BETWEEN, -1, above) : anchor[above], name[node], frame[node], node);
    } else {
      anchor[node] = anchor[above];
      run[node] = run[above] || (isPartOfCaller[frame[node]] && isOwnNode(anchor[above]) ? 0 : node);
    }
  }
  leaves.forEach((leaf, sample) => {
    const above = anchor[leaf];
    if (leaves[sample - 1] === leaf) return void (tree.leaves[sample] = tree.leaves[sample - 1]);
    if (!run[leaf]) return void (tree.leaves[sample] = above);
    let inCrate = leaf;
    while (!isOwnNode(above) && inCrate && !isCrate[name[inCrate]]) inCrate = parent[inCrate];
    const id = isOwnNode(above) ? BELOW + name[run[leaf]] : OUTSIDE + data.homeOfNames[name[inCrate || leaf]];
    tree.leaves[sample] = add(above, id, -1, leaf);
  });
  return Object.assign(finishTree(tree), { source, anchor, run, isKept: (node) => source[anchor[node]] === node });
}

// The names in the run that `node` stands for, the innermost first.
function foldedNames(tree, node) {
  const names = [];
  for (let at = tree.source[node]; !tree.isKept(at); at = fullTree.parent[at]) names.push(fullTree.name[at]);
  return names;
}

// `… 31 frames in tokio, hyper`, going by the first few of `nodes`.
function describeRuns(tree, nodes) {
  const runs = nodes.slice(0, 8).map((node) => foldedNames(tree, node)), lengths = runs.map((run) => run.length);
  const homes = [...new Set(runs.flat().map(homeOf))];
  // std and the C library are in nearly every run, so they are named only where nothing else is.
  const named = ["crate", "std", "system", "marker"].map((kind) => homes.filter((home) => home.kind === kind)).find((found) => found.length);
  const least = Math.min(...lengths), most = Math.max(...lengths);
  const count = `${nodes.length > runs.length ? "about " : ""}${least < most ? `${least}–` : ""}${counted(most, "frame")}`;
  return `… ${count} in ${named.slice(0, 4).map((home) => home.name).join(", ")}${named.length > 4 ? ", others" : ""}`;
}

function nameOf(id, names = data.names) {
  if (id < 0) return "all";
  if (id >= OUTSIDE) return `… no own code, in ${data.homes[id - OUTSIDE].name}`;
  return id >= BELOW ? `${names[id - BELOW]} …` : id === BETWEEN ? "…" : names[id];
}
