// A tree of calls, and the sums over it. Node 0 is the root, and a node comes after its parent.
// Nodes differ by line, so two children of one node may have the same name.
function emptyTree(room, sampleCount) {
  const column = () => new Int32Array(room).fill(-1, 0, 1);
  return { size: 1, parent: column(), name: column(), frame: column(), leaves: new Int32Array(sampleCount) };
}

function addNode(tree, parent, name, frame) {
  tree.parent[tree.size] = parent;
  tree.name[tree.size] = name;
  tree.frame[tree.size] = frame;
  return tree.size++;
}

// Links each node to its children, and marks the calls that are not inside another of the same function.
function finishTree(tree) {
  const { size, parent, name } = tree;
  const firstChild = new Int32Array(size), sibling = new Int32Array(size), isOutermost = new Uint8Array(size);
  for (let node = size - 1; node > 0; node--) {
    sibling[node] = firstChild[parent[node]];
    firstChild[parent[node]] = node;
  }
  const open = new Int32Array(nameCount());
  for (let node = firstChild[0]; node;) {
    isOutermost[node] = open[name[node]]++ === 0;
    let next = firstChild[node];
    for (; node && !next; node = parent[node]) {
      open[name[node]]--;
      next = sibling[node];
    }
    node = next;
  }
  return Object.assign(tree, { firstChild, sibling, isOutermost, columns: new Map() });
}

// For each node, the weights of the samples that end in it and of those that pass through it.
// The arrays are large, so a later call for the same `purpose` uses them again.
function sumTree(tree, weights, purpose) {
  const { size, parent, leaves } = tree;
  if (!tree.columns.has(purpose)) tree.columns.set(purpose, { self: new Float64Array(size), total: new Float64Array(size) });
  const { self, total } = tree.columns.get(purpose);
  self.fill(0);
  for (let sample = 0; sample < leaves.length; sample++) self[leaves[sample]] += weights[sample];
  total.set(self);
  for (let node = size - 1; node > 0; node--) total[parent[node]] += total[node];
  return { self, total };
}

// For each name and for each frame, the weights of the samples that are charged to it.
function sumSelf(tree, weights) {
  const { leaves, name, frame } = tree;
  const self = new Float64Array(nameCount()), selfAt = new Float64Array(frames.name.length);
  for (let sample = 0; sample < leaves.length; sample++) {
    if (weights[sample] === 0 || leaves[sample] === 0) continue;
    const charged = chargedNode(tree, leaves[sample]);
    self[name[charged]] += weights[sample];
    if (frame[charged] >= 0) selfAt[frame[charged]] += weights[sample];
  }
  return { self, selfAt };
}

// For each function and for each frame, what passes through it. Recursion counts once.
function sumTotal({ size, frame, isOutermost }, ofNodes) {
  const total = new Float64Array(FUNCTIONS), totalAt = new Float64Array(frames.name.length);
  for (let node = 1; node < size; node++) if (frame[node] >= 0) totalAt[frame[node]] += ofNodes[node] * isOutermost[node];
  for (let at = 0; at < totalAt.length; at++) total[frames.name[at]] += totalAt[at];
  return { total, totalAt };
}
