// The pages work without this. It adds the keys, keeps one's place, and fills in what a batch works out late.

import { all, isTyping, keyOf, one } from "./page.js";
import "./redacting.js";
import { screens, steer } from "./screens.js";

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function moveInTimeline(down, right) {
  const steps = all(".step");
  const isInView = (step) => step?.getBoundingClientRect().bottom > 40 && step.getBoundingClientRect().top < innerHeight;
  const here = [document.activeElement.closest(".step")].find(isInView); // the wheel may have left it behind
  const step = here ? steps[steps.indexOf(here) + down] : [one(".step:target"), ...steps].find(isInView) ?? steps[0];
  const place = here ? all(".thumb", here).indexOf(document.activeElement) + right : 0;
  const thumbs = step ? all(".thumb", step) : [];
  thumbs[Math.max(0, Math.min(place, thumbs.length - 1))]?.focus();
}

// Someone who has clicked on the text under the screens, or scrolled down to it, wants the arrows to scroll.
function isReading() {
  if (document.activeElement.closest(".reading")) return true;
  const box = screens?.getBoundingClientRect();
  if (!box || box.top + box.height / 2 > 0) return false;
  all(".reading").at(-1)?.focus({ preventScroll: true });
  return true;
}

document.addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (!key || event.defaultPrevented || isTyping(event)) return;
  if (key === "Enter" && event.target.closest("a, summary, button:not([data-verdict], [data-step])")) return;
  if (["ArrowUp", "ArrowDown", "Home", "End"].includes(key) && isReading()) return;
  const control = all("[data-key]").find((control) => control.dataset.key === key);
  if (key === "Escape" && document.activeElement.closest(".reading")) {
    document.activeElement.blur();
    scrollTo(0, 0);
  } else if (screens && steer(key, event.shiftKey && ARROWS[key])) {
    // It flipped, zoomed or moved the screens.
  } else if (control) control.click();
  else if (ARROWS[key] && one(".timeline")) moveInTimeline(...ARROWS[key]);
  else return;
  event.preventDefault();
});

// A button that was clicked must not keep Enter, which is the page's.
document.addEventListener("click", ({ target, detail }) => detail && target.closest(".buttons > *")?.blur());

// Going back, a browser restores what was last chosen in the boxes, which is what led away from this list.
for (const form of all(".filters")) {
  addEventListener("pageshow", () => {
    form.reset();
    sessionStorage.setItem(location.pathname.slice(1), location.search);
  });
  // The arrows change a closed box at every press, so a choice by keys waits for Enter.
  let isByKey = false;
  form.addEventListener("keyup", () => (isByKey = false));
  form.addEventListener("pointerdown", () => (isByKey = false));
  for (const select of all("select", form)) {
    select.addEventListener("keydown", (event) => {
      isByKey = event.key !== " " && !event.altKey;
      if (event.key !== "Enter") return;
      event.preventDefault();
      sessionStorage.setItem("focus", select.name);
      form.requestSubmit();
    });
    select.addEventListener("change", () => isByKey || form.requestSubmit());
  }
  form.elements[sessionStorage.getItem("focus")]?.focus();
  sessionStorage.removeItem("focus");
}
for (const link of all("[data-list]")) link.search = sessionStorage.getItem(link.dataset.list) ?? "";

function focusTarget() {
  const target = location.hash && document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (target) (one(".thumb", target) ?? target).focus({ focusVisible: true });
}
addEventListener("pageshow", focusTarget);
one(".timeline")?.addEventListener("click", ({ target }) => {
  const thumb = target.closest(".thumb");
  if (thumb) history.replaceState(null, "", `#${thumb.closest("[id]").id}`);
});

const current = one(".siblings [aria-current]");
if (current) current.parentElement.scrollTop = current.offsetTop - current.parentElement.clientHeight / 3;

async function fillIn(step) {
  const reply = await fetch(step.dataset.pending);
  if (!reply.ok) return;
  const filled = one(".step", new DOMParser().parseFromString(await reply.text(), "text/html"));
  if (!filled) return;
  const focused = all(".thumb", step).indexOf(document.activeElement);
  step.className = filled.className;
  step.replaceChildren(...filled.children);
  delete step.dataset.pending;
  all(".thumb", step)[focused]?.focus({ preventScroll: true });
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    fillIn(target);
  }
});
for (const step of all("[data-pending]")) watcher.observe(step);

async function followChecks(banner) {
  const { checked, finished } = await (await fetch("/checks")).json();
  one("b", banner).textContent = checked;
  if (!finished) setTimeout(followChecks, 1000, banner);
  else if (location.pathname === "/") location.reload();
  else for (const part of banner.children) part.hidden = !part.hidden;
}
for (const banner of all(".checking")) followChecks(banner);
