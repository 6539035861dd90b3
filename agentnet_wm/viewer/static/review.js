// Answering. Each change is sent at once, and no link is followed until all are in the file.

import "./viewer.js";
import { all, isTyping, keyOf, one } from "./page.js";

const panel = one(".answer");
const [note, status, next] = ["textarea", ".saved", '[data-key="Enter"]'].map((selector) => one(selector, panel));

const PAUSE = 1000; // milliseconds

let retry = null;
let unsent = {};
let saving = Promise.resolve();
let isSaved = true;

function tell(words, isFault = false) {
  status.textContent = words;
  status.classList.toggle("failure", isFault);
}

// A viewer that was started again has another token. It is taken only if this is still the same review and walk.
async function renewToken() {
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  const now = one(".answer", page)?.dataset;
  const isSame = now?.review === panel.dataset.review && now.address === panel.dataset.address;
  return isSame && now.token !== panel.dataset.token && (panel.dataset.token = now.token);
}

async function post(changes) {
  const headers = { "Content-Type": "application/json", "Review-Token": panel.dataset.token };
  const reply = await fetch(panel.dataset.address, { method: "POST", headers, body: JSON.stringify(changes) });
  if (reply.status === 403 && (await renewToken())) return post(changes);
  return !reply.ok && reply.text();
}

async function send() {
  const changes = unsent;
  if (!Object.keys(changes).length) return;
  unsent = {};
  const fault = await post(changes).catch(() => {
    clearTimeout(retry);
    retry = setTimeout(() => (saving = saving.then(send)), PAUSE);
    return "The viewer does not answer. Keep this page open and start it again, and the answer is sent by itself.";
  });
  if (fault) unsent = { ...changes, ...unsent };
  isSaved = !Object.keys(unsent).length;
  if (fault || isSaved) tell(fault ? `Not saved. ${fault}` : "Saved", Boolean(fault));
}

function save(changes = {}) {
  Object.assign(unsent, changes);
  isSaved = false;
  tell("Saving…");
  return (saving = saving.then(send));
}

for (const button of all("[data-verdict]")) {
  button.addEventListener("click", () => {
    for (const other of all("[data-verdict]")) other.ariaPressed = other === button;
    one(".sample [aria-current]").classList.add("given");
    save({ human_verdict: button.dataset.verdict || null, cannot_tell: button.dataset.verdict ? null : true });
  });
}

function markFirstWrong(step) {
  for (const thumb of all(".siblings .thumb")) thumb.classList.toggle("first-wrong", thumb.id === `step-${step}`);
}
markFirstWrong(one(".siblings").dataset.firstWrong);
one("[data-step]").addEventListener("click", ({ currentTarget: button }) => {
  const step = button.ariaPressed === "true" ? null : Number(button.dataset.step);
  button.ariaPressed = step !== null;
  markFirstWrong(step);
  save({ first_wrong_step: step });
});

note.addEventListener("input", () => save({ note: note.value.toWellFormed().trim() || null }));

document.addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (event.target === note && key === "Enter" && !event.shiftKey) next.click();
  else if (event.target === note && key === "Escape") note.blur();
  else if (key === "t" && !isTyping(event)) {
    note.focus();
    note.selectionStart = note.value.length;
  } else return;
  event.preventDefault();
});

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a");
  if (!link || event.defaultPrevented) return;
  if (link === next && !one('[data-verdict][aria-pressed="true"]')) {
    event.preventDefault();
    note.blur();
    tell("Give a verdict first: press 1, 2, 3 or 4.", true);
  } else if (!isSaved) {
    event.preventDefault();
    await save();
    if (isSaved) location.assign(link.href);
  }
});

addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
// A page that the browser kept would show an answer that has been changed since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
