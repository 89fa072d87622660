
// Forms: sending them, keeping a draft, and showing the command that asks the same.
const TYPING_PAUSE_MS = 200;
let typing;

function fieldsOf(form, submitter) {
  const fields = {};
  for (const [name, value] of new FormData(form, submitter)) (fields[name] ??= []).push(value);
  return fields;
}

async function send(form, fields) {
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(form.getAttribute("action"), { method: "POST", headers, body: JSON.stringify(fields) });
    return response.headers.get("Content-Type") === "application/json" ? response.json() : { error: await response.text() };
  } catch {
    return { error: "The app does not answer. Is “runopsy ui” still running?" };
  }
}

function complain(form, said = "") {
  const place = one(".problem", form);
  if (place) Object.assign(place, { textContent: said, hidden: !said });
  else notify(said);
}

async function submit(form, submitter) {
  if (form.ariaBusy) return;
  clearTimeout(typing);
  form.ariaBusy = "true";
  const answer = await send(form, fieldsOf(form, submitter));
  complain(form, answer.error);
  if (answer.go) return location.assign(answer.go);
  form.ariaBusy = null;
  if (!answer.error) refresh();
}

function showWhatApplies(form) {
  const fields = fieldsOf(form);
  for (const part of all("[data-when]", form)) {
    const [name, value] = part.dataset.when.split("=");
    part.hidden = !fields[name]?.includes(value);
  }
}

async function preview(form) {
  const answer = await send(form, { ...fieldsOf(form), preview: ["on"] });
  if (form.ariaBusy) return;
  complain(form, answer.error);
  if (answer.command) one("#command").textContent = answer.command;
}

function keepDraft(form) {
  try {
    sessionStorage.setItem(location.pathname, JSON.stringify(fieldsOf(form)));
  } catch {
    sessionStorage.removeItem(location.pathname); // It is too long to keep, and an older draft would mislead.
  }
}

function restoreDraft(form) {
  const draft = JSON.parse(sessionStorage.getItem(location.pathname));
  // A fresh visit keeps what was typed, but no earlier leave to act.
  const fresh = address.searchParams.has("again") ? [] : ["allow"];
  if (address.searchParams.has("change")) fresh.push("change");
  for (const field of draft ? all("[name]", form) : []) {
    if (fresh.includes(field.name)) continue;
    if (["checkbox", "radio"].includes(field.type)) field.checked = Boolean(draft[field.name]?.includes(field.value));
    else field.value = draft[field.name]?.[0] ?? field.value;
    if (field.checked && field.closest("details")) field.closest("details").open = true;
  }
}

function applyFilters(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value.trim());
  history.replaceState(null, "", `${location.pathname}${filled.length ? "?" : ""}${new URLSearchParams(filled)}`);
  refresh();
}

function countChosen() {
  const button = one("[data-needs]");
  if (button) button.disabled = all("[name=run]:checked").length !== Number(button.dataset.needs);
}

function edited(form) {
  clearTimeout(typing);
  showWhatApplies(form);
  countChosen();
  if ("filter" in form.dataset) typing = setTimeout(applyFilters, TYPING_PAUSE_MS, form);
  if ("draft" in form.dataset) {
    keepDraft(form);
    typing = setTimeout(preview, 2 * TYPING_PAUSE_MS, form);
  }
}

document.addEventListener("input", ({ target }) => target.form && edited(target.form));
document.addEventListener("reset", ({ target }) => setTimeout(edited, 0, target));
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  submit(event.target, event.submitter);
});
addEventListener("pageshow", () => {
  for (const form of document.forms) {
    form.ariaBusy = null;
    if ("draft" in form.dataset) {
      restoreDraft(form);
      preview(form);
    }
    showWhatApplies(form);
  }
  countChosen();
  one("[data-draft] [data-when]:not([hidden]) :is(textarea, input.wide)")?.focus({ preventScroll: true });
});
