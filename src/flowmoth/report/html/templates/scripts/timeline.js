// The timeline of all incidents. Each family's lane is cut into slots as wide as a fingertip, and a
// mark stands for all the incidents in its slots, so that marks never overlap and none is dropped.

const SLOT_WIDTH = 30;

const slotOf = (seconds, slots) => Math.min(Math.floor((placeInTime(seconds) * slots) / 100), slots - 1);

function inSlice(item, { family, slot, slots }) {
  return familyOf(item) === family && slotOf(item.span[0], slots) <= slot && slot <= slotOf(item.span[1], slots);
}

// Neighbouring slots with the same incidents make one mark.
function marksOf(members, slots) {
  const inSlot = Array.from({ length: slots }, () => []);
  for (const item of members) {
    const [first, last] = item.span.map((time) => slotOf(time, slots));
    for (let slot = first; slot <= last; slot++) inSlot[slot].push(item);
  }
  const marks = [];
  inSlot.forEach((held, slot) => {
    const last = marks.at(-1);
    if (last?.held.length === held.length && held.every((item, at) => item === last.held[at])) last.end++;
    else marks.push({ held, slot, end: slot + 1 });
  });
  return marks.filter(({ held }) => held.length);
}

function markView({ held, slot, end }, slots) {
  const [best] = held;
  const [rank, family, parties] = best.cells;
  const time = (at) => new Date(1000 * (axis.low + ((axis.high - axis.low) * at) / slots)).toISOString().slice(0, 19).replace("T", " ");
  const label = `${family}, ${time(slot)} to ${time(end)} UTC`;
  const open = () => {
    if (held.length > 1 || !best.view?.isConnected) choose({ slice: { family, slot, slots, label }, column: 0, order: 1 });
    best.view.reveal();
    best.view.firstChild.focus({ preventScroll: true });
    (choice.slice ? byId("slice") : best.view).scrollIntoView();
  };
  // A rank that would not fit a slot is left to the tooltip.
  const text = `${rank < 100 || end - slot > 1 ? rank : ""}${held.length > 1 ? "+" : ""}`;
  const mark = button(`mark ${rank <= 10 ? "leading" : ""}`, open, text);
  mark.title = mark.ariaLabel = `${rank}. ${family}, ${parties}${held.length > 1 ? `; ${grouped(held.length)} incidents in all` : ""}`;
  return placed(mark, (100 * slot) / slots, (100 * end) / slots);
}

function laneView(family, members, slots) {
  const marks = marksOf(members, slots).map((mark) => markView(mark, slots));
  // One stop a lane for Tab, and arrow keys within it.
  marks.forEach((mark, at) => {
    mark.tabIndex = at ? -1 : 0;
    mark.onkeydown = (event) => {
      const next = marks[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: marks.length - 1 }[event.key]];
      if (!next) return;
      event.preventDefault();
      next.focus();
    };
  });
  const label = make("span", "", familyLabel(family), make("small", "", ` (${grouped(members.length)})`));
  return make("div", "lane", label, trackView(hueOf(family), ...marks));
}

function setUpTimeline() {
  const [timeline, ticks] = [byId("timeline"), timeTicks()];
  timeline.append(ticks);
  let shown = [];
  let slots;
  const slotsThatFit = () => Math.max(Math.floor(ticks.offsetWidth / SLOT_WIDTH), 1);
  const draw = () => {
    slots = slotsThatFit();
    const lanes = new Map(families.map((family) => [family, []]));
    for (const item of shown) lanes.get(familyOf(item)).push(item);
    const filled = [...lanes].filter(([, members]) => members.length);
    timeline.replaceChildren(...filled.map(([family, members]) => laneView(family, members, slots)), ticks);
  };
  addEventListener("resize", () => slots === slotsThatFit() || draw());
  byId("slice").onclick = () => choose({ slice: null });
  followers.push(({ matching }) => {
    shown = matching;
    draw();
    byId("slice").hidden = !choice.slice;
    byId("slice").textContent = `Only ${choice.slice?.label}. Show all`;
  });
}
