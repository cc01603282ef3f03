// The search of the rules page: it keeps the rules that have all of its words.

const cards = [...document.querySelectorAll(".rule")];
const texts = cards.map((card) => `${card.textContent} ${card.dataset.inputs}`.toLowerCase());

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  cards.forEach((card, at) => {
    card.hidden = !words.every((word) => texts[at].includes(word));
    byId(`to-${card.id}`).hidden = card.hidden;
  });
  for (const group of document.querySelectorAll(".group")) {
    group.hidden = !group.querySelector(".rule:not([hidden]), li:not([hidden])");
  }
  const count = cards.filter((card) => !card.hidden).length;
  byId("count").textContent = count === cards.length ? grouped(count) : `${grouped(count)} of ${grouped(cards.length)}`;
  byId("no-match").hidden = count > 0;
}

byId("search").oninput = search;
// After Back, the browser may refill the field once the page has loaded.
addEventListener("pageshow", search);
search();
