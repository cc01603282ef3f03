// The list of incidents or alerts, to sort.

const LIST_PAGE = 50;
const collator = new Intl.Collator("en", { numeric: true });

function compare(one, other) {
  const { column, order } = choice;
  if (one.keys[column] === null) return order * collator.compare(one.cells[column], other.cells[column]);
  return order * (one.keys[column] - other.keys[column]);
}

// A table's page lists only the strongest alerts, but knows which other rows raised one.
function whyNoAlert() {
  const [, digits] = choice.query.trim().match(/^(?:row\s*)?(\d[\d,]*)$/i) ?? [];
  const row = Number(digits?.replaceAll(",", ""));
  const elsewhere = "flowmoth detect with --format csv gives every row with its reasons.";
  if (!digits || items.some(({ find }) => find.row === row)) {
    if (items.length === table.alerts) return "Nothing matches this filter.";
    return `None of the ${grouped(items.length)} listed alerts matches, but ${grouped(table.alerts - items.length)} more are not listed: ${elsewhere}`;
  }
  if (row < 1 || row > table.rows) return `There is no row ${row}: the input has ${grouped(table.rows)}.`;
  if (inRuns(table.alertRows, row)) return `Row ${row} raised an alert, but is not among the strongest, which are listed here: ${elsewhere}`;
  return table.complete ? `Row ${row} raised no alert.` : `Row ${row} is not among the strongest alerts: ${elsewhere}`;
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
    if (table) byId("no-match").textContent = whyNoAlert();
    sorters.forEach((sorter) => delete sorter.dataset.order);
    sorters[choice.column].dataset.order = choice.order;
  });
}
