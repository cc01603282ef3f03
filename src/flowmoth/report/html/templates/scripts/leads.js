// The leads, by kind.

function setUpLeads() {
  const view = (lead) => (lead.view ??= lineView(lead, lead === leads[0] && !items.length));
  followers.push(({ matches }) => {
    const listed = leads.filter(matches);
    paged(byId("lead-list"), byId("more-leads"), listed, view, LIST_PAGE);
    showCount("lead-count", listed.length, leads.length);
    byId("no-lead").hidden = listed.length > 0;
  });
}
