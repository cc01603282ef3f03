"use strict";
// Making elements. Data only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function button(className, onclick, ...children) {
  return Object.assign(make("button", className, ...children), { type: "button", onclick });
}

// Places are in percent of the parent's width.
function placed(element, left, right) {
  element.style.left = `${left}%`;
  if (right !== undefined) element.style.width = `${right - left}%`;
  return element;
}

// A <details> whose body is made when it is first opened.
function disclosure(className, summary, body, open = false) {
  const view = make("details", className, summary);
  const fill = () => view.children.length > 1 || view.append(body());
  view.ontoggle = fill;
  view.reveal = () => {
    fill();
    view.open = true;
  };
  if (open) view.reveal();
  return view;
}

// Fills a list a page at a time, so that thousands of entries need never be drawn.
function paged(list, more, entries, view, pageSize) {
  let shown = 0;
  const showPage = () => {
    const next = entries.slice(shown, shown + pageSize).map((entry, at) => view(entry, shown + at));
    list.append(...next);
    shown += next.length;
    more.hidden = shown === entries.length;
    more.textContent = `Show more (${grouped(entries.length - shown)} left)`;
    return next;
  };
  more.onclick = () => showPage()[0].querySelector("summary, button")?.focus();
  list.replaceChildren();
  showPage();
}
