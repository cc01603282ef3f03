setUpFilter();
if (items.length) setUpList();
if (byId("timeline")) setUpTimeline();
if (hosts.length) setUpHosts();
if (leads.length) setUpLeads();
choose({});
