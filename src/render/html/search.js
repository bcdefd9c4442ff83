// Which functions the search finds, and how much of the selection is under them.
const lowerNames = data.names.map((name) => name.toLowerCase());
const wanted = () => view.search.trim().toLowerCase();

// `isUnder` tells for each node of the full tree whether it or a caller matches. For the tree of own
// code, `hides` tells which of its nodes have a match folded into them.
const matches = remembered(() => [wanted(), shownTree() === fullTree], () => {
  if (!wanted()) return null;
  const text = wanted(), isMatch = Uint8Array.from(lowerNames, (name) => name.includes(text)), tree = shownTree();
  const isAnyFolded = tree !== fullTree && isMatch.some((found, id) => found && !isOwn[id]);
  return { isMatch, isUnder: nodesUnder(isMatch), hides: isAnyFolded ? nodesHiding(tree, isMatch) : null };
});

function nodesUnder(isMatch) {
  const { size, parent, name } = fullTree, isUnder = new Uint8Array(size);
  for (let node = 1; node < size; node++) isUnder[node] = isUnder[parent[node]] | isMatch[name[node]];
  return isUnder;
}

function nodesHiding({ size: count, source, anchor, run }, isMatch) {
  const { size, parent, name } = fullTree, inRun = new Uint8Array(size), hides = new Uint8Array(count);
  for (let node = 1; node < size; node++) {
    if (run[node]) inRun[node] = inRun[parent[node]] | isMatch[name[node]];
    else if (isMatch[name[node]] && source[anchor[node]] !== node) hides[anchor[node]] = 1;
  }
  for (let node = 1; node < count; node++) hides[node] |= inRun[source[node]];
  return hides;
}

function drawMatched() {
  const found = matches(), { value } = selection();
  let matched = 0;
  for (let sample = 0; found && sample < samples.count; sample++) matched += found.isUnder[fullTree.leaves[sample]] * value[sample];
  $("matched").textContent = found ? `${share(matched)} matched (${amount(matched)})${found.hides && matched ? ", with folded frames" : ""}` : "";
}
