setUpFilter();
if (items.length) setUpList();
if (items.length && axis) setUpTimeline();
if (hosts.length) setUpHosts();
if (leads.length) setUpLeads();
choose({});
