// The page's data, and the one filter that all its parts follow.

const { items, hosts, leads, families, axis, sampleColumns, table } = JSON.parse(byId("data").textContent);
const familyOf = (item) => item.cells[1];
const hueOf = (family) => `hue-${families.indexOf(family) % 8}`;

// All that the reader has chosen. It is kept in the history, so that Back returns to it.
const choice = { query: "", family: "", column: 0, order: 1, slice: null, ...history.state };
const followers = [];

function choose(change) {
  Object.assign(choice, change);
  const wordsMatch = queryTest(choice.query);
  const matches = (item) => (!choice.family || familyOf(item) === choice.family) && wordsMatch(item);
  const matching = items.filter(matches);
  for (const follow of followers) follow({ matching, matches, wordsMatch });
  remember();
}

function remember() {
  history.replaceState(choice, "");
}

function showCount(id, count, total) {
  byId(id).textContent = count === total ? grouped(total) : `${grouped(count)} of ${grouped(total)}`;
}

function setUpFilter() {
  const [search, family] = [byId("search"), byId("family")];
  family.append(...families.map((name) => new Option(name, name)));
  // The file may have been written anew since the choice was made.
  if (!families.includes(choice.family)) choice.family = "";
  if (!byId("timeline")) choice.slice = null;
  search.oninput = family.onchange = () => choose({ query: search.value, family: family.value, slice: null });
  followers.push(() => {
    if (search.value !== choice.query) search.value = choice.query;
    family.value = choice.family;
  });
  addEventListener("hashchange", remember);
}
