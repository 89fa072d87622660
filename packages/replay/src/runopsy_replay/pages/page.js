// Only the rows in view are in the document.
const SPARE_ROWS = 20;
const byId = (id) => document.getElementById(id);
const { rows, focus, sides, sections } = JSON.parse(byId("data").textContent);
const [list, search, notable, detail] = ["list", "search", "notable", "detail"].map(byId);
const drawn = new Map();
let shown = rows;
let selected = rows[focus];
let words = [];
let rowHeight = 0;

function fitRows() {
  const longest = rows.reduce((most, row) => Math.max(most, row.reason.length), 0);
  const lettersALine = (list.clientWidth - 170) / 7.5;
  rowHeight = 48 + 17 * Math.min(6, Math.ceil(longest / lettersALine));
  list.style.setProperty("--row-height", `${rowHeight}px`);
}

function rowNode(row, place) {
  const texts = [element("b", "", row.name), element("span", "summary", row.summary), element("span", "quiet", row.reason)];
  for (const text of texts) text.style.paddingLeft = `${Math.min(row.depth, 8) * 16}px`;
  const node = element("div", "row", element("span", "number", row.label || row.number), tag(row.action), ...texts);
  if (row.span) {
    const bar = element("i", "");
    bar.style.left = `${Math.min(row.span[0], 0.96) * 100}%`;
    bar.style.width = `${(row.span[1] - row.span[0]) * 100}%`;
    node.append(Object.assign(element("span", "track", bar), { title: "When it ran, within the run" }));
  }
  node.style.top = `${place * rowHeight}px`;
  node.onclick = () => select(row);
  markWords(node, words);
  return Object.assign(node, {
    id: `row-${place}`,
    role: "option",
    ariaPosInSet: place + 1,
    ariaSetSize: shown.length,
  });
}

function drawRows() {
  const first = Math.max(0, Math.floor(list.scrollTop / rowHeight) - SPARE_ROWS);
  const last = Math.min(shown.length, Math.ceil((list.scrollTop + innerHeight) / rowHeight) + SPARE_ROWS);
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
    const top = place * rowHeight;
    if (Math.abs(top - list.scrollTop) > 2 * list.clientHeight) list.scrollTop = top - list.clientHeight / 3;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + rowHeight - list.clientHeight));
    list.setAttribute("aria-activedescendant", `row-${place}`);
    const heading = element("h2", "", `${row.label || row.number} · ${row.name} `, tag(row.action));
    const texts = row.sections.flatMap((entry) => section(entry, sides));
    detail.replaceChildren(heading, element("p", "quiet", row.reason), ...cutMatches(row), ...texts);
    markWords(detail, words);
    detail.scrollTop = 0;
    const found = detail.querySelector("mark.found");
    if (found) detail.scrollTop = found.getBoundingClientRect().top - detail.getBoundingClientRect().top - 120;
  } else {
    detail.replaceChildren(element("p", "quiet", rows.length ? "Nothing matches." : "There are none."));
  }
  drawRows();
  drawn.get(shown.indexOf(row))?.scrollIntoView({ block: "nearest" });
}

function cutMatches(row) {
  const cut = words.filter((word) => row.cut.includes(word));
  const said = `In the part that this page leaves out: ${cut.join(", ")}. "runopsy show --at" prints a step whole.`;
  return cut.length ? [element("p", "card", said)] : [];
}

function searchText(row) {
  const contents = row.sections.flatMap(([, content]) =>
    typeof content === "string" ? content : content.flatMap((line) => line.slice(1)),
  );
  return [row.name, row.action, row.reason, row.summary, row.cut, ...contents].join("\n").toLowerCase();
}

function filter() {
  words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (row, word) =>
    /^#\d+$/.test(word) ? row.number === Number(word.slice(1)) && !row.label : (row.text ??= searchText(row)).includes(word);
  shown = rows.filter((row) => (row.notable || !notable.checked) && words.every((word) => has(row, word)));
  const partly = words.length ? rows.filter((row) => row.partly && !shown.includes(row)).length : 0;
  byId("unsearched").textContent = partly ? `Not searched: text left out of ${partly.toLocaleString("en")} more.` : "";
  fitRows();
  drawn.clear();
  byId("rows").replaceChildren();
  byId("rows").style.height = `${shown.length * rowHeight}px`;
  byId("count").textContent = `${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  select(shown.includes(selected) ? selected : shown[0]);
}

function move(by) {
  select(shown[Math.max(0, Math.min(shown.length - 1, shown.indexOf(selected) + by))]);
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
list.onscroll = drawRows;
window.onresize = filter;
byId("theme").onclick = switchTheme;
byId("sections").append(...sections.map((entry) => element("section", "card", ...section(entry, sides))));
const current = document.querySelector("#tree [aria-current]");
if (current) current.parentNode.scrollTop = current.offsetTop - 48;
filter();
list.scrollTop = (focus - 1) * rowHeight;
scrollTo(0, 0);
select(selected);
list.focus({ preventScroll: true });
if (document.querySelector(".for-real")) scrollTo(0, 0); // That warning comes before any row.
