"use strict";
// The address after # holds the whole view. Controls change it, and `render` follows it.
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isShown = (node) => node.getClientRects().length > 0;
const dialog = document.querySelector("dialog");
const articles = all("article");
const PAGE = 50;
const CLOSED = { open: null, seed: null, find: null, only: null };
const OPENING = { model: byId("model").value, suite: byId("suite").value };

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const unpacked = {};
const packed = (name) => (unpacked[name] ??= unpack(byId(`packed-${name}`).textContent));

// The view

const view = () => ({ ...OPENING, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

function fragment(fields) {
  const entries = Object.entries({ ...view(), ...fields }).filter(([, value]) => value !== null);
  return `#${new URLSearchParams(entries)}`;
}

function change(fields, how = "pushState") {
  history[how](null, "", fragment(fields));
  render();
}

function render() {
  const { model, suite, all: showsAll, sort, order } = view();
  [byId("model").value, byId("suite").value, byId("all").checked] = [model, suite, !!showsAll];
  document.body.classList.toggle("all", !!showsAll);
  for (const article of articles) {
    const names = article.dataset;
    article.hidden = !(["", names.model].includes(model) && ["", names.suite].includes(suite));
    if (article.hidden) continue;
    for (const role of all(".roles th", article)) {
      const span = Number(showsAll ? role.dataset.all : role.dataset.main);
      [role.colSpan, role.hidden] = [span, !span];
    }
    const table = article.querySelector("table");
    sortRows(table, sort, order === "descending" ? -1 : 1);
    fitColumns(table);
    if (!all("[tabindex='0']", table).some(isShown)) makeCurrent(table.querySelector("[data-sort]"));
    all("figure:empty", article).filter(isShown).forEach(drawFigure);
  }
  byId("nothing").hidden = articles.some((article) => !article.hidden);
  renderDialog();
}

async function drawFigure(figure) {
  const image = figure.appendChild(new Image());
  image.alt = figure.dataset.title;
  image.src = `data:image/svg+xml,${encodeURIComponent(await unpack(figure.dataset.svg))}`;
}

// Damaged rows follow the sound ones, and rows with no value come last, in either direction.
function sortRows(table, name, sign) {
  const headings = all(".ideals th", table);
  const place = headings.findIndex((heading) => heading.firstChild.dataset.sort === name);
  headings.forEach((heading, index) => {
    heading.ariaSort = index !== place ? null : sign > 0 ? "ascending" : "descending";
  });
  const tier = (cell) => ("key" in cell.dataset ? Number(cell.dataset.late) : 2);
  const rows = [...table.tBodies[0].rows];
  const sorted = rows.toSorted((first, second) => {
    const stored = first.dataset.place - second.dataset.place;
    if (place < 0) return stored;
    if (place === 0) return sign * first.dataset.name.localeCompare(second.dataset.name);
    const [a, b] = [first.cells[place], second.cells[place]];
    return tier(a) - tier(b) || sign * (a.dataset.key - b.dataset.key) || stored;
  });
  if (sorted.some((row, index) => row !== rows[index])) table.tBodies[0].append(...sorted);
}

// A whole number of equal columns fills the frame, so that scrolling never stops on half a number.
function fitColumns(table) {
  const count = all(".names th", table).filter(isShown).length;
  const frame = table.parentElement;
  const fixed = parseFloat(getComputedStyle(frame).scrollPaddingLeft);
  const widest = Math.max(...all("tbody span", table).map((value) => value.offsetWidth));
  const least = Math.max(widest + 12, 5.6 * parseFloat(getComputedStyle(document.documentElement).fontSize));
  const room = frame.clientWidth - fixed;
  const fitting = Math.max(1, Math.min(count, Math.floor(room / least)));
  const width = Math.floor(Math.min(room / fitting, fitting < count ? Infinity : 2 * least));
  table.closest("article").querySelector(".wide").hidden = fitting === count;
  table.style.width = `${fixed + count * width}px`;
}

// Headings stay in view when the page, and not only the frame, has scrolled past them.
function pinHeadings() {
  for (const frame of all("article:not([hidden]) .frame")) {
    frame.style.setProperty("--above", `${Math.max(0, -frame.getBoundingClientRect().top)}px`);
  }
}

// The keyboard

function makeCurrent(button) {
  for (const other of all("[tabindex='0']", button.closest("table"))) other.tabIndex = -1;
  button.tabIndex = 0;
}

function reveal(button) {
  const [frame, head] = [button.closest(".frame"), button.closest("table").tHead];
  frame.scrollIntoView({ block: "nearest" });
  pinHeadings();
  const [cell, box] = [button.parentElement, frame.getBoundingClientRect()];
  const edges = cell.getBoundingClientRect();
  const fixed = head.querySelector(".roles td").getBoundingClientRect().right;
  const shift = (start, end, from, to) => Math.min(start - from, Math.max(end - to, 0));
  frame.scrollBy(
    cell.cellIndex ? shift(edges.left, edges.right, fixed, box.left + frame.clientWidth) : 0,
    head.contains(cell) ? 0 : shift(edges.top, edges.bottom, head.getBoundingClientRect().bottom, box.top + frame.clientHeight),
  );
}

function move(event) {
  const cell = event.target.closest(".scores :is(td, th)");
  if (!cell || event.altKey || event.metaKey) return;
  const rows = all("tr:not(.roles)", cell.closest("table")).filter(isShown);
  const grid = rows.map((row) => [...row.cells].filter(isShown));
  const y = rows.indexOf(cell.parentElement);
  const x = grid[y].indexOf(cell);
  const [bottom, right] = [grid.length - 1, grid[y].length - 1];
  const [row, column] = {
    ArrowUp: [y - 1, x],
    ArrowDown: [y + 1, x],
    ArrowLeft: [y, x - 1],
    ArrowRight: [y, x + 1],
    Home: [event.ctrlKey ? 1 : y, 0],
    End: [event.ctrlKey ? bottom : y, right],
  }[event.key] ?? [];
  if (row === undefined) return;
  event.preventDefault();
  grid[row]?.[column]?.querySelector("button")?.focus({ preventScroll: true });
}

// Dialogs

// A dialog's address names its table, row and column, so a link outlives new results.
function addressOf(button) {
  const [article, cell] = [button.closest("article"), button.parentElement];
  const column = article.querySelector(".names").cells[cell.cellIndex].dataset.name ?? "";
  const { model, suite } = article.dataset;
  return JSON.stringify([model, suite, cell.parentElement.dataset.name ?? "", column]);
}

function linkTo(text, address, seed) {
  const [model, suite] = address;
  const link = element("a", text);
  link.href = fragment({ ...CLOSED, model, suite, seed, open: JSON.stringify(address) });
  return link;
}

let opened, shown;

async function renderDialog() {
  const address = view().open;
  const button = address && all("article:not([hidden]) [data-dialog]").find((b) => addressOf(b) === address);
  if (!button) return dialog.close();
  const content = (await packed("dialogs"))[button.dataset.dialog];
  if (view().open !== address) return;
  if (content !== opened || !dialog.open) {
    [opened, shown] = [content, PAGE];
    byId("title").textContent = content.title;
    byId("signature").textContent = content.signature ?? "";
    byId("facts").replaceChildren(...content.facts.flatMap(([heading, lines]) => [
      ...(heading ? [element("h3", heading)] : []),
      ...lines.map((line) => element("p", Array.isArray(line) ? linkTo(...line) : line)),
    ]));
    byId("listing").hidden = !content.seeds;
    byId("seed").replaceChildren(...(content.seeds ?? []).map(([seed]) => element("option", String(seed))));
    byId("seed").parentElement.hidden = byId("seed").length < 2;
    for (const part of all("thead, tbody, #about", dialog)) part.replaceChildren();
    // Focus cannot leave an open dialog, and closing one returns it to the cell that it explains.
    dialog.close();
    button.focus({ preventScroll: true });
    dialog.showModal();
    dialog.scrollTop = 0;
  }
  if (content.seeds) listItems(await packed("items"));
}

function itemsOf({ lists, arrays, texts }, key) {
  if (!key) return [];
  const at = (name, place) => arrays[lists[key][name]][place];
  return arrays[lists[key].ids].map((id, place) => ({
    id,
    text: texts[at("texts", place)] ?? `Item ${texts[id]}`,
    answer: texts[at("answers", place)],
    value: at("values", place),
    outcome: at("outcomes", place),
    wrong: at("wrong", place),
  }));
}

function valueCell({ value, outcome, answer } = {}) {
  const number = typeof value === "number" ? String(Number(value.toPrecision(4))) : "n/a";
  const cell = element("td", ...(answer ? [element("q", answer)] : []), number);
  if (outcome) cell.appendChild(element("small", outcome)).className = outcome.replaceAll(" ", "-");
  return cell;
}

// An item that has an outcome has changed only if that has, or its answer.
const FILTERS = {
  changed: (item, old) => old && (item.outcome ? item.outcome !== old.outcome || item.answer !== old.answer : item.value !== old.value),
  wrong: (item) => item.wrong,
  broken: (item, old) => item.wrong && old && !old.wrong,
};

function listItems(data) {
  if (!opened.seeds) return;
  const { seed: wanted, find = "", only: asked } = view();
  const [seed, key, baseKey] = opened.seeds.find(([seed]) => String(seed) === wanted) ?? opened.seeds[0];
  [byId("seed").value, byId("find").value] = [String(seed), find];
  const before = new Map(itemsOf(data, baseKey).map((item) => [item.id, item]));
  const held = itemsOf(data, key);
  const isJudged = held.some((item) => item.wrong !== undefined);
  const applies = { "": true, changed: !!baseKey, wrong: isJudged, broken: isJudged && !!baseKey };
  for (const option of byId("only").options) option.disabled = !applies[option.value];
  const only = (byId("only").value = applies[asked] === true ? asked : "");
  const items = held.filter((item) =>
    item.text.toLowerCase().includes(find.toLowerCase()) && (!only || FILTERS[only](item, before.get(item.id))));
  for (const item of items) {
    const old = before.get(item.id)?.value ?? null;
    item.change = old === null || item.value === null ? null : item.value - old;
  }
  items.sort((a, b) => Math.abs(b.change) - Math.abs(a.change));

  const list = data.lists[key];
  const count = (number) => number.toLocaleString("en");
  byId("about").textContent = !list
    ? "The per-item rows of this cell, or its metric's plugin, were not at hand."
    : `Each number is ${list.meaning}. This score has ${count(list.total)} items` +
      (baseKey ? ", listed with the largest change from the untouched model first." : ".") +
      (held.length < list.total ? ` To stay small, this file holds ${count(held.length)} of them, and bias-bench inspect shows more.` : "") +
      (find || only ? ` ${count(items.length)} match.` : "");
  const names = baseKey ? ["Item", "Untouched", "This row", "Change"] : ["Item", "Value"];
  const line = (item) => {
    const cells = baseKey ? [before.get(item.id), item, { value: item.change }] : [item];
    return element("tr", element("td", item.text), ...cells.map(valueCell));
  };
  byId("items").tHead.replaceChildren(element("tr", ...names.map((name) => element("th", name))));
  byId("items").tBodies[0].replaceChildren(...items.slice(0, shown).map(line));
  byId("more").hidden = items.length <= shown;
}

// Events

const main = document.querySelector("main");
main.addEventListener("click", ({ target }) => {
  const button = target.closest(".scores button");
  if (button?.dataset.dialog) change({ ...CLOSED, open: addressOf(button) });
  if (button?.dataset.sort) {
    const order = button.parentElement.ariaSort === "ascending" ? "descending" : null;
    change({ sort: button.dataset.sort, order });
  }
});
main.addEventListener("keydown", move);
main.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".scores button")) return;
  makeCurrent(target);
  // A cell must not slide away from under the pointer that is clicking it.
  if (!target.matches(":active")) reveal(target);
});
byId("model").addEventListener("change", ({ target }) => {
  const suites = articles.filter(({ dataset }) => dataset.model === target.value).map(({ dataset }) => dataset.suite);
  const { suite } = view();
  change({ model: target.value, suite: !suite || suites.includes(suite) ? suite : suites[0] ?? suite });
});
byId("suite").addEventListener("change", ({ target }) => change({ suite: target.value }));
byId("all").addEventListener("change", ({ target }) => change({ all: target.checked ? 1 : null }));
for (const id of ["seed", "only", "find"]) {
  byId(id).addEventListener("input", ({ target }) => {
    shown = PAGE;
    change({ [id]: target.value || null }, "replaceState");
  });
}
byId("more").addEventListener("click", () => {
  shown += 4 * PAGE;
  renderDialog();
});
dialog.addEventListener("close", () => !dialog.open && view().open && change(CLOSED, "replaceState"));
addEventListener("hashchange", render);
addEventListener("resize", () => all("article:not([hidden]) table").forEach(fitColumns));
addEventListener("scroll", pinHeadings);
// The items' headings stay just below the dialog's title, however many lines that has.
new ResizeObserver(([{ target }]) => dialog.style.setProperty("--title", `${target.offsetHeight}px`)).observe(dialog.firstElementChild);
render();
