// Small drawings: the time axis, an incident's span and hours, its gaps, and a value's gauge.

const HOUR = 3600;
const MOST_BARS = 240;

const placeInTime = (seconds) => Math.min(Math.max((100 * (seconds - axis.low)) / (axis.high - axis.low), 0), 100);

function timeTicks() {
  const tick = ([place, time, date]) => {
    const side = place < 8 ? "first" : place > 92 ? "last" : "";
    return placed(make("span", side, time, make("small", "", date)), place);
  };
  return make("div", "ticks dated", ...axis.ticks.map(tick));
}

function trackView(className, ...marks) {
  const track = make("div", `track ${className}`, ...marks);
  track.style.backgroundImage = axis.ticks.map(() => "linear-gradient(var(--line), var(--line))").join();
  track.style.backgroundPositionX = axis.ticks.map(([place]) => `${place}%`).join();
  return track;
}

// Stretches of whole hours with connections, as [start, end, count], cut to the incident's span.
function activeHours({ hours = [], span }) {
  const width = HOUR * Math.ceil((axis.high - axis.low) / HOUR / MOST_BARS);
  const counts = new Map();
  for (let at = 0, time = 0; at < hours.length; at += 2) {
    time += HOUR * hours[at];
    const start = time - (time % width);
    counts.set(start, (counts.get(start) ?? 0) + hours[at + 1]);
  }
  const cut = (time) => Math.min(Math.max(time, span[0]), span[1]);
  return { width, stretches: [...counts].map(([start, count]) => [cut(start), cut(start + width), count]) };
}

// A thin line over the span, and a thick one wherever there were connections.
function spanView(item) {
  const joined = [];
  for (const [start, end] of activeHours(item).stretches) {
    if (joined.at(-1)?.[1] >= start) joined.at(-1)[1] = end;
    else joined.push([start, end]);
  }
  const line = (className) => (ends) => placed(make("i", className), ...ends.map(placeInTime));
  const busy = joined.length > 1 ? joined : [item.span];
  return trackView("", line("quiet")(item.span), ...busy.map(line("busy")));
}

function barsView(title, note, bars, ticks) {
  const most = Math.max(...bars.map(([, , count]) => count));
  const bar = ([left, right, count]) => {
    const view = placed(make("i"), left, right);
    view.style.height = `${(100 * count) / most}%`;
    view.title = grouped(count);
    return view;
  };
  const plot = make("div", "bars", ...bars.filter(([, , count]) => count).map(bar));
  plot.setAttribute("role", "img");
  plot.ariaLabel = `${title}: ${note}`;
  return make("figure", "", make("figcaption", "", make("b", "", title), ` ${note}`), plot, ticks);
}

function hoursView(item) {
  const { width, stretches } = activeHours(item);
  if (stretches.length < 3) return null;
  const bars = stretches.map(([start, end, count]) => [placeInTime(start), placeInTime(end), count]);
  const each = width === HOUR ? "an hour" : `every ${width / HOUR} hours`;
  const note = `up to ${grouped(Math.max(...bars.map((bar) => bar[2])))} ${each}, in ${grouped(item.hours.length / 2)} active hours`;
  return Object.assign(barsView("Activity", note, bars, timeTicks()), { className: "hours" });
}

function gapsView({ gaps }) {
  if (!gaps) return null;
  const width = 100 / gaps.counts.length;
  const bars = gaps.counts.map((count, at) => [at * width, (at + 1) * width, count]);
  const ticks = gaps.ticks.map((text, at) => placed(make("span", ["first", "", "last"][at], text), 50 * at));
  return Object.assign(barsView("Time between calls", gaps.note, bars, make("div", "ticks", ...ticks)), { className: "gaps" });
}

// The value's label stands above the scale and the range's below, so the two never collide.
function gaugeView([seen, low, high], seenLabel, normalLabel) {
  const gauge = make("div", "gauge", placed(make("i", "normal"), low, high), placed(make("i", "seen"), seen));
  gauge.title = "On a logarithmic scale, except for shares and values up to 1";
  // Moving back by the same share of its own width keeps a label over its mark and within the ends.
  const at = (place, label) => {
    label.style.translate = `${-place}%`;
    return placed(label, place);
  };
  return make("figure", "", at(seen, make("b", "", seenLabel)), gauge, at((low + high) / 2, make("span", "", normalLabel)));
}
