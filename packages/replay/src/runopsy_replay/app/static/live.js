
// A page that may change asks for itself again, and takes over only what differs.
const QUICKEST_MS = 600;
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const drawnFrom = new WeakMap();
let newestRequest = 0;
let lastPage = "";
let timer;

function drawSections() {
  for (const holder of all("[data-sections]")) {
    if (drawnFrom.get(holder) === holder.dataset.sections) continue;
    const [sections, sides] = JSON.parse(holder.dataset.sections);
    holder.replaceChildren(...sections.flatMap((entry) => section(entry, sides)));
    drawnFrom.set(holder, holder.dataset.sections);
  }
}

function notify(text) {
  Object.assign(one("#notice"), { textContent: text, hidden: !text });
}

// What the reader has opened, unfolded or chosen is theirs, and outlasts a refresh.
const READERS_OWN = ["open", "aria-expanded", "data-current"];

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.matches("form[role=search], [data-own], p.problem[role=alert]:not([id])")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (READERS_OWN.includes(name) || node.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else node.removeAttribute(name);
  }
  if (!node.dataset.sections) morphChildren(node, fresh);
}

function morphChildren(parent, fresh) {
  const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.getAttribute?.("class") ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, (node) => node.id || keyOf(node));
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(child.id || keyOf(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

function takeOver(page) {
  const [view, fresh] = [one("#view"), one("#view", page)];
  if (view.dataset.live === "jobs") {
    morph(one("#jobs"), one("#jobs", page));
    if (!fresh.dataset.live) delete view.dataset.live;
    return;
  }
  const wasAtEnd = one("[data-follow]") && scrollY && innerHeight + scrollY > document.body.scrollHeight - 60;
  morph(view, fresh);
  document.title = page.title;
  drawSections();
  document.dispatchEvent(new Event("drawn"));
  if (wasAtEnd) scrollTo(0, document.body.scrollHeight);
}

async function refresh() {
  clearTimeout(timer);
  const [request, began] = [++newestRequest, performance.now()];
  try {
    const response = await fetch(location.href);
    const text = await response.text();
    if (request !== newestRequest) return;
    if (response.status === 401) return notify(text);
    if (response.redirected) history.replaceState(null, "", response.url);
    if (text !== lastPage) takeOver(new DOMParser().parseFromString(text, "text/html"));
    lastPage = text;
    notify("");
  } catch {
    notify("The app does not answer. Is “runopsy ui” still running?");
  }
  // A slow page asks less often, so that watching never takes the machine from the fork.
  if (request === newestRequest) watch(4 * (performance.now() - began));
}

function watch(pause = 0) {
  clearTimeout(timer);
  const least = one(".spinner, [data-word=running]") ? QUICKEST_MS : 3 * QUICKEST_MS;
  if (one("#view").dataset.live && !document.hidden) timer = setTimeout(refresh, Math.max(least, pause));
}

const address = new URL(location);
address.searchParams.delete("token");
// A running run shows its last page, which must stay when it ends.
if (one("[data-follow]") && !address.searchParams.has("at")) address.searchParams.set("end", "1");
if (address.href !== location.href) history.replaceState(null, "", address);
document.addEventListener("visibilitychange", () => watch());
drawSections();
watch();
