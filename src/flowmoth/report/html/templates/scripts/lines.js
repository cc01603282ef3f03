// The line of an incident, lead or alert, which opens to its details.

function familyLabel(name) {
  return make("span", "family", make("i", `dot ${hueOf(name)}`), name);
}

function lineView(item, open = false) {
  const cells = item.cells.map((text) => make("span", "", text));
  cells[1] = familyLabel(familyOf(item));
  cells.push(make("small", "", item.reasons[0]?.[0] ?? ""));
  return disclosure("", make("summary", "line", ...cells), () => detailView(item), open);
}
