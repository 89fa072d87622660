
// Long texts, and the words that a search of a run found in them.
const sought = () => JSON.parse(one("[data-words]")?.dataset.words ?? "[]");
const ownMarks = (step, place) => all(`${place} mark.found`, step).filter((found) => found.closest(".step") === step);

// A page holds only the two ends of a very long text, and gives the whole when asked for it.
async function unfold(button) {
  const long = button.parentNode;
  const opens = button.ariaExpanded !== "true";
  if (opens && long.dataset.cut) {
    const asking = new URL(location);
    asking.searchParams.set("whole", long.dataset.cut);
    const answer = await fetch(asking).then((response) => response.text(), () => "");
    const whole = one(`[data-cut="${long.dataset.cut}"] > .text`, new DOMParser().parseFromString(answer, "text/html"));
    if (!whole) return notify("The rest of this text could not be loaded. Reload the page.");
    markWords(whole, sought());
    one(".text", long).replaceWith(whole);
    delete long.dataset.cut;
    long.dataset.own = "";
  }
  button.ariaExpanded = String(opens);
  (opens ? one("mark.found", long) : long)?.scrollIntoView({ block: opens ? "center" : "nearest" });
}

function markHits() {
  for (const place of all("#steps, #hits ul")) markWords(place, sought());
  for (const long of all(".long:not([data-cut]):has(mark.found) > button")) long.ariaExpanded = "true";
  for (const folded of all("#steps details.system:has(mark.found)")) folded.open = true;
  // The excerpt is for words that the card leaves out: those of a header, a prompt, or the middle of a long text.
  const words = (marks) => marks.map((found) => found.textContent.toLowerCase());
  for (const excerpt of all(".excerpt")) {
    const shown = words(ownMarks(excerpt.parentNode, ":is(header, .text:not([data-cut] > *))"));
    excerpt.hidden = words(all("mark.found", excerpt)).every((word) => shown.includes(word));
  }
}

function showHit(step) {
  if ("hit" in step.dataset) ownMarks(step, "").find((found) => found.checkVisibility())?.scrollIntoView({ block: "center" });
}

function moveToHit(by) {
  const items = by > 0 ? all("#steps [data-item]") : all("#steps [data-item]").reverse();
  const hit = items.slice(items.indexOf(current()) + 1).find((item) => "hit" in item.dataset);
  if (hit) choose(hit);
  else one(by > 0 ? "#later-hit" : "#earlier-hit")?.click();
}

document.addEventListener("drawn", markHits);
markHits();
choose(one("#steps [data-at]"), "center");
