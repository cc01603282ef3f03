// The list of incidents or alerts, to sort.

const LIST_PAGE = 50;
const collator = new Intl.Collator("en", { numeric: true });

function compare(one, other) {
  const { column, order } = choice;
  if (one.keys[column] === null) return order * collator.compare(one.cells[column], other.cells[column]);
  return order * (one.keys[column] - other.keys[column]);
}

function setUpList() {
  const sorters = [...byId("sorters").children];
  sorters.forEach((sorter, column) => {
    sorter.onclick = () => choose({ column, order: column === choice.column ? -choice.order : Number(sorter.dataset.first) });
  });
  // An item keeps its line, so that what was opened stays open while the filter changes.
  const view = (item) => (item.view ??= lineView(item, item === items[0] && !hosts.length));
  followers.push(({ matching }) => {
    const listed = matching.filter((item) => !choice.slice || inSlice(item, choice.slice)).sort(compare);
    paged(byId("list"), byId("more"), listed, view, LIST_PAGE);
    showCount("count", listed.length, items.length);
    byId("no-match").hidden = listed.length > 0;
    sorters.forEach((sorter) => delete sorter.dataset.order);
    sorters[choice.column].dataset.order = choice.order;
  });
}
