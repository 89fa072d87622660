
// The keyboard, and the small buttons. An element with data-key is pressed by that key.
const current = () => one("[data-current]");

function choose(item, block = "nearest") {
  if (!item) return;
  for (let outer = item.parentNode.closest("details"); outer; outer = outer.parentNode.closest("details")) outer.open = true;
  item.focus({ preventScroll: true });
  mark(item);
  item.scrollIntoView({ block: item.offsetHeight > 0.7 * innerHeight ? "start" : block });
  showHit(item);
}

function mark(item) {
  current()?.removeAttribute("data-current");
  item.dataset.current = "";
}

function move(by, selector = "[data-item]") {
  const items = all("[data-item]").filter((item) => item.checkVisibility());
  const ordered = by > 0 ? items : items.reverse();
  choose(ordered.slice(ordered.indexOf(current()) + 1).find((item) => item.matches(selector)));
}

const ownPart = (selector) => current() && one(selector, current());
const keys = {
  j: () => move(1),
  k: () => move(-1),
  n: () => move(1, "[data-notable]"),
  p: () => move(-1, "[data-notable]"),
  f: () => ownPart("[data-fork]")?.click(),
  x: () => ownPart("[type=checkbox]")?.click(),
};
const buttons = {
  theme() {
    switchTheme();
    localStorage.setItem("theme", document.documentElement.style.colorScheme);
  },
  help: () => one("#help").showModal(),
  unfold: (button) => unfold(button),
  untick: () => keepTicks([]),
  nextHit: () => moveToHit(1),
  previousHit: () => moveToHit(-1),
  async copy(button) {
    await navigator.clipboard.writeText(one("#command").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  },
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return one("[data-draft]")?.requestSubmit();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || one("dialog[open]")) return;
  if (target.matches("textarea, select, input:not([type=checkbox], [type=radio])")) {
    if (key === "Escape") target.blur();
    return;
  }
  const pressed = all("[data-key]").find((it) => it.dataset.key === key);
  if (key === "Enter" && target.matches("[data-item]")) one("[data-open]", target)?.click();
  else if (pressed) pressed.matches("input") ? pressed.select() : pressed.click();
  else if (Object.hasOwn(keys, key)) keys[key]();
  else return;
  event.preventDefault();
});

document.addEventListener("click", (event) => {
  const { target } = event;
  const [button, item, bar] = ["[data-do]", "[data-item]", "a.bar"].map((selector) => target.closest(selector));
  if (button) buttons[button.dataset.do](button);
  if (item) mark(item);
  if (item?.matches("tr") && !target.closest("a, button, td:has(input)") && getSelection().isCollapsed) one("[data-open]", item).click();
  const step = bar && one(`#step-${bar.dataset.step}`);
  if (step && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    history.replaceState(null, "", bar.href);
    choose(step, "center");
  }
});
