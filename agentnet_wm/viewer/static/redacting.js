// On a batch's screens: boxes around private data, and the command that paints over a box drawn with Shift.

import { all, one } from "./page.js";

function addBox(svg, [x, y, width, height], kind) {
  const box = document.createElementNS(svg.namespaceURI, "rect");
  for (const [name, value] of Object.entries({ x, y, width, height, class: kind })) box.setAttribute(name, value);
  svg.append(box);
}

async function showFound(svg) {
  const said = one(".found", svg.closest("figure"));
  const reply = await fetch(svg.dataset.found).catch(() => null);
  if (!reply?.ok) return (said.textContent = "Its text could not be read.");
  const found = await reply.json();
  for (const box of found.boxes) addBox(svg, box, "private");
  said.textContent = found.said;
}

function drawOn(svg) {
  const frame = svg.parentElement;
  const pixel = (event) => {
    const [shown, { width, height }] = [svg.getBoundingClientRect(), svg.viewBox.baseVal];
    const within = (share, size) => Math.round(Math.min(Math.max(share, 0), 1) * size);
    return [within((event.clientX - shown.x) / shown.width, width), within((event.clientY - shown.y) / shown.height, height)];
  };
  let start = null;
  frame.addEventListener("pointerdown", (event) => {
    start = event.shiftKey && !event.button ? pixel(event) : null;
    if (start) frame.setPointerCapture(event.pointerId);
  });
  frame.addEventListener("pointermove", (event) => {
    if (!start) return;
    const [x, y] = pixel(event);
    const box = [Math.min(x, start[0]), Math.min(y, start[1]), Math.abs(x - start[0]) || 1, Math.abs(y - start[1]) || 1];
    for (const old of all(".drawn")) old.remove();
    for (const each of all("svg[data-found]")) addBox(each, box, "drawn");
    const command = one("[data-redact]");
    command.textContent = command.dataset.redact.replace(/X,Y,W,H('?)$/, `${box.join()}$1`);
    command.hidden = false;
  });
  frame.addEventListener("lostpointercapture", () => (start = null));
}

for (const svg of all("svg[data-found]")) {
  showFound(svg);
  drawOn(svg);
}
