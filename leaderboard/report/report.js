"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE = 50;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function filter() {
  const [model, suite] = [byId("model").value, byId("suite").value];
  for (const article of document.querySelectorAll("article")) {
    article.hidden = suite !== "" && article.dataset.suite !== suite;
  }
  for (const section of document.querySelectorAll("section")) {
    const isOther = model !== "" && section.dataset.model !== model;
    section.hidden = isOther || !section.querySelector("article:not([hidden])");
  }
  byId("nothing").hidden = document.querySelector("section:not([hidden])") !== null;
}

// Damaged rows follow the sound ones, and rows with no value come last, in either direction.
function sort(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const tier = (cell) => ("key" in cell.dataset ? Number(cell.dataset.late ?? 0) : 2);
  const rows = [...body.rows].sort((...both) => {
    const [a, b] = both.map((row) => row.cells[heading.cellIndex]);
    const order = a.dataset.key - b.dataset.key || a.textContent.localeCompare(b.textContent);
    return tier(a) - tier(b) || sign * order;
  });
  body.append(...rows);
}

let opened, shown;

function open(cell) {
  opened = cell;
  byId("title").textContent = cell.title;
  byId("signature").textContent = cell.signature;
  byId("facts").replaceChildren(...cell.facts.map((fact) => element("li", fact)));
  byId("seed").replaceChildren(...cell.seeds.map(([seed]) => element("option", String(seed))));
  byId("seed").parentElement.hidden = cell.seeds.length < 2;
  byId("find").value = "";
  list(PAGE);
  document.querySelector("dialog").showModal();
}

function itemsOf(key) {
  const found = data.items[key];
  if (!found) return [];
  const [ids, texts] = [data.lists[found.ids], data.lists[found.texts]];
  return ids.map((id, i) => ({ id, text: texts[i] ?? `Item ${id}`, value: found.values[i] }));
}

function list(count) {
  shown = count;
  const [seed, key] = opened.seeds[byId("seed").selectedIndex];
  const base = opened.bases.find(([own]) => own === seed) ?? opened.bases[0];
  const before = new Map(itemsOf(base?.[1]).map((one) => [one.id, one.value]));
  const wanted = byId("find").value.toLowerCase();
  const items = itemsOf(key).filter((one) => one.text.toLowerCase().includes(wanted));
  for (const one of items) {
    one.base = before.get(one.id) ?? null;
    one.change = one.base === null || one.value === null ? null : one.value - one.base;
  }
  items.sort((a, b) => Math.abs(b.change) - Math.abs(a.change));

  const found = data.items[key];
  byId("about").textContent = found
    ? `Each number is ${found.meaning}. ${items.length} of the metric's ${found.total} items` +
      (before.size ? ", with the largest change first." : ".")
    : "The per-item rows of this cell, or its metric's plugin, were not at hand.";
  const names = before.size ? ["base", "value", "change"] : ["value"];
  const row = (tag, texts) => element("tr", ...texts.map((text) => element(tag, text)));
  const line = (one) => row("td", [one.text, ...names.map((name) => one[name]?.toFixed(3) ?? "n/a")]);
  byId("items").tHead.replaceChildren(row("th", ["item", ...names]));
  byId("items").tBodies[0].replaceChildren(...items.slice(0, count).map(line));
  byId("more").hidden = items.length <= count;
}

document.querySelector("main").addEventListener("click", ({ target }) => {
  const [heading, button] = [target.closest("thead th"), target.closest("[data-cell]")];
  if (heading) sort(heading);
  if (button) open(data.cells[button.dataset.cell]);
});
for (const id of ["model", "suite"]) byId(id).addEventListener("change", filter);
for (const id of ["seed", "find"]) byId(id).addEventListener("input", () => list(PAGE));
byId("more").addEventListener("click", () => list(shown + 4 * PAGE));
addEventListener("pageshow", filter);
