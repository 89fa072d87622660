
// Forms: sending them, keeping a draft, and showing the command that asks the same.
const TYPING_PAUSE_MS = 200;
let typing;
let submissions = 0;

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
  submissions++;
  const answer = await send(form, fieldsOf(form, submitter));
  complain(form, answer.error);
  if ("draft" in form.dataset) keepDraft(form, answer.go?.split("/").at(-1));
  if (answer.go) return location.assign(answer.go);
  form.ariaBusy = null;
  const done = one(".done", form);
  if (done) Object.assign(done, { textContent: answer.done ?? "", hidden: !answer.done });
  if (!answer.error) done ? preview(form) : refresh();
}

function showWhatApplies(form) {
  const fields = fieldsOf(form);
  for (const part of all("[data-when]", form)) {
    const [name, value] = part.dataset.when.split("=");
    part.hidden = !fields[name]?.includes(value);
  }
}

async function preview(form) {
  const sent = submissions;
  const answer = await send(form, { ...fieldsOf(form), preview: ["on"] });
  if (form.ariaBusy || sent !== submissions) return;
  complain(form, answer.error);
  if (answer.command) one("#command").textContent = answer.command;
}

// A draft belongs to one visit of its form, for going back or reloading, and to the plan that it made.
function keepDraft(form, plan) {
  const draft = fieldsOf(form);
  try {
    history.replaceState({ draft }, "");
    if (plan) sessionStorage.setItem(`draft ${plan}`, JSON.stringify(draft));
  } catch {
    history.replaceState(null, ""); // It is too long to keep, and an older draft would mislead.
  }
}

function restoreDraft(form) {
  const draft = history.state?.draft ?? JSON.parse(sessionStorage.getItem(`draft ${address.searchParams.get("again")}`));
  for (const field of draft ? all("[name]:not([type=hidden])", form) : []) {
    const isBox = ["checkbox", "radio"].includes(field.type);
    if (isBox) field.checked = Boolean(draft[field.name]?.includes(field.value));
    else field.value = draft[field.name]?.[0] ?? field.value;
    if (isBox ? field.checked === field.defaultChecked : field.value === (field.defaultValue ?? "")) continue;
    one("#restored").hidden = false;
    if (field.closest("details")) field.closest("details").open = true;
  }
}

function edited(form) {
  clearTimeout(typing);
  showWhatApplies(form);
  if ("filter" in form.dataset) typing = setTimeout(applyFilters, TYPING_PAUSE_MS, form);
  if ("draft" in form.dataset) {
    typing = setTimeout(() => {
      keepDraft(form);
      preview(form);
    }, 2 * TYPING_PAUSE_MS);
  }
}

document.addEventListener("input", ({ target }) => target.form && edited(target.form));
document.addEventListener("reset", ({ target }) => {
  one("#restored").hidden = true;
  setTimeout(edited, 0, target);
});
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
  one("[data-draft] [data-when]:not([hidden]) :is(textarea, input.wide)")?.focus({ preventScroll: true });
});
