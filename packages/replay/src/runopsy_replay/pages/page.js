"use strict";
// Recorded text only ever becomes text nodes. Only the rows in view are in the document.
const ROW_HEIGHT = 48;
const SPARE_ROWS = 20;
const byId = (id) => document.getElementById(id);
const { rows, focus, sides, sections } = JSON.parse(byId("data").textContent);
const [list, search, notable, detail] = ["list", "search", "notable", "detail"].map(byId);
const drawn = new Map();
let shown = rows;
let selected = rows[focus];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function tag(word) {
  const node = element("span", "tag", word);
  node.dataset.word = word;
  return node;
}

function marked(text, other) {
  if (other === null) return [text];
  const [own, others] = [text, other].map((line) => line.match(/[\p{L}\p{N}]+|./gsu) ?? []);
  const most = Math.min(own.length, others.length);
  let start = 0;
  let end = 0;
  while (start < most && own[start] === others[start]) start++;
  while (end < most - start && own.at(-1 - end) === others.at(-1 - end)) end++;
  const part = (from, to) => own.slice(from, to).join("");
  return [part(0, start), element("mark", "", part(start, own.length - end)), part(own.length - end)];
}

function comparedLine([mark, left, right]) {
  if (mark === "folded") {
    return element("tr", "", Object.assign(element("td", "folded", left), { colSpan: 2 }));
  }
  const cell = (text, other, side) =>
    text === null || mark === "same" ? element("td", "", text ?? "") : element("td", side, ...marked(text, other));
  return element("tr", "", cell(left, right, "old"), cell(right, left, "new"));
}

function section([title, content]) {
  if (typeof content === "string") return [element("h3", "", title), element("pre", "", content)];
  const heads = element("tr", "", ...sides.map((side) => element("th", "", side)));
  return [element("h3", "", title), element("table", "", heads, ...content.map(comparedLine))];
}

function rowNode(row, place) {
  const name = element("span", "name", element("b", "", row.name), element("span", "quiet", row.reason));
  const summary = element("span", "summary", row.summary);
  name.style.paddingLeft = summary.style.paddingLeft = `${Math.min(row.depth, 8) * 16}px`;
  const node = element("div", "row", element("span", "number", row.number), tag(row.action), name, summary);
  if (row.span) {
    const bar = element("i", "");
    bar.style.left = `${Math.min(row.span[0], 0.96) * 100}%`;
    bar.style.width = `${(row.span[1] - row.span[0]) * 100}%`;
    node.append(Object.assign(element("span", "track", bar), { title: "When it ran, within the run" }));
  }
  node.style.top = `${place * ROW_HEIGHT}px`;
  node.onclick = () => select(row);
  return Object.assign(node, {
    id: `row-${place}`,
    role: "option",
    ariaPosInSet: place + 1,
    ariaSetSize: shown.length,
  });
}

function drawRows() {
  const first = Math.max(0, Math.floor(list.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const last = Math.min(shown.length, Math.ceil((list.scrollTop + innerHeight) / ROW_HEIGHT) + SPARE_ROWS);
  for (const [place, node] of drawn) {
    if (place < first || place >= last) {
      node.remove();
      drawn.delete(place);
    }
  }
  for (let place = last - 1; place >= first; place--) {
    if (!drawn.has(place)) {
      drawn.set(place, byId("rows").insertBefore(rowNode(shown[place], place), drawn.get(place + 1) ?? null));
    }
    drawn.get(place).ariaSelected = String(shown[place] === selected);
  }
}

function select(row) {
  selected = row;
  if (row) {
    const place = shown.indexOf(row);
    const top = place * ROW_HEIGHT;
    if (Math.abs(top - list.scrollTop) > 2 * list.clientHeight) list.scrollTop = top - list.clientHeight / 3;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
    list.setAttribute("aria-activedescendant", `row-${place}`);
    const heading = element("h2", "", `${row.number} · ${row.name} `, tag(row.action));
    detail.replaceChildren(heading, element("p", "quiet", row.reason), ...row.sections.flatMap(section));
    detail.scrollTop = 0;
  } else {
    detail.replaceChildren(element("p", "quiet", rows.length ? "Nothing matches." : "There are none."));
  }
  drawRows();
}

function searchText(row) {
  const contents = row.sections.flatMap(([, content]) =>
    typeof content === "string" ? content : content.flatMap((line) => line.slice(1)),
  );
  return [row.name, row.action, row.reason, row.summary, ...contents].join("\n").toLowerCase();
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (row, word) =>
    /^#\d+$/.test(word) ? row.number === Number(word.slice(1)) : (row.text ??= searchText(row)).includes(word);
  shown = rows.filter((row) => (row.notable || !notable.checked) && words.every((word) => has(row, word)));
  drawn.clear();
  byId("rows").replaceChildren();
  byId("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
  byId("count").textContent = `${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  select(shown.includes(selected) ? selected : shown[0]);
}

function move(by) {
  select(shown[Math.max(0, Math.min(shown.length - 1, shown.indexOf(selected) + by))]);
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

function clearSearch() {
  search.value = "";
  notable.checked = false;
  filter();
  list.focus();
}

const anywhere = {
  "/": () => search.focus(),
  j: () => move(1),
  k: () => move(-1),
  n: () => select(shown.slice(shown.indexOf(selected) + 1).find((row) => row.notable) ?? selected),
  p: () => select(shown.slice(0, shown.indexOf(selected)).findLast((row) => row.notable) ?? selected),
  t: switchTheme,
  Escape: clearSearch,
};
const arrows = { ArrowDown: anywhere.j, ArrowUp: anywhere.k };
const inSearch = { ...arrows, Escape: clearSearch, Enter: () => list.focus() };
const inList = {
  ...anywhere,
  ...arrows,
  PageDown: () => move(10),
  PageUp: () => move(-10),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
};

document.onkeydown = (event) => {
  const keys = event.target === search ? inSearch : event.target === list ? inList : anywhere;
  if (keys[event.key] && !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing)) {
    event.preventDefault();
    keys[event.key]();
  }
};
for (const point of document.querySelectorAll("[data-step]")) {
  point.onclick = () => {
    selected = rows.find((row) => row.number === Number(point.dataset.step));
    clearSearch();
  };
  point.onkeydown = (event) => event.key === "Enter" && point.onclick();
}
search.oninput = notable.onchange = filter;
list.onscroll = window.onresize = drawRows;
byId("theme").onclick = switchTheme;
byId("sections").append(...sections.map((entry) => element("section", "card", ...section(entry))));
const current = document.querySelector("#tree [aria-current]");
if (current) current.parentNode.scrollTop = current.offsetTop - 48;
filter();
list.focus({ preventScroll: true });
