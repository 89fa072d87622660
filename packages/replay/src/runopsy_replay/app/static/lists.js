
// The lists: their filters and their ticks outlast a search, another page, and a visit to a run.
const ticks = () => JSON.parse(sessionStorage.getItem("ticks")) ?? [];

function applyFilters(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value.trim());
  history.replaceState(null, "", `${location.pathname}${filled.length ? "?" : ""}${new URLSearchParams(filled)}`);
  keepFilters();
  refresh();
}

// A link with data-list leads to that list as it was last seen, narrowed by the link's own filters.
function keepFilters() {
  if (one("[data-filter]")) sessionStorage.setItem(`filters ${location.pathname}`, location.search);
  for (const link of all("a[data-list]")) {
    link.dataset.list ||= link.search || "?";
    const filters = new URLSearchParams(sessionStorage.getItem(`filters ${link.pathname}`) ?? "");
    for (const [name, value] of new URLSearchParams(link.dataset.list)) {
      filters.delete("after");
      if (!filters.has(name, value)) filters.append(name, value);
    }
    link.search = filters;
  }
}

function keepTicks(runs) {
  sessionStorage.setItem("ticks", JSON.stringify(runs));
  showTicks();
}

function showTicks() {
  if (!one("#chosen")) return;
  const [runs, boxes] = [ticks(), all("#chosen tbody [name=run]")];
  for (const box of boxes) box.checked = runs.includes(box.value);
  const elsewhere = runs.filter((run) => !boxes.some((box) => box.value === run));
  const field = (value) => Object.assign(element("input"), { type: "checkbox", name: "run", value, checked: true });
  one("#ticked-elsewhere").replaceChildren(...elsewhere.map(field));
  one("#ticked").textContent = `${runs.length} ticked${elsewhere.length ? `, ${elsewhere.length} not listed here` : ""}`;
  one("[data-needs]").disabled = runs.length !== Number(one("[data-needs]").dataset.needs);
}

document.addEventListener("input", ({ target }) => {
  if (!target.matches("#chosen [name=run]")) return;
  keepTicks([...ticks().filter((run) => run !== target.value), ...(target.checked ? [target.value] : [])]);
});
document.addEventListener("submit", ({ target }) => target.id === "chosen" && sessionStorage.removeItem("ticks"));
for (const redo of [keepFilters, showTicks]) {
  redo();
  addEventListener("pageshow", redo);
  document.addEventListener("drawn", redo);
}
