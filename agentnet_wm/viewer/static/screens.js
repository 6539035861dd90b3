// Flipping between a transition's screens, and zooming into all of them at once. The address keeps both.

import { all, one } from "./page.js";

export const screens = one(".screens");

const MOST_ZOOM = 16;
const CLOSE_UP = 4;
const LEAST_DRAG = 4; // pixels; any less is a click

let view = { zoom: 1, left: 0, top: 0 }; // the corner is in shares of the screen

const within = (value, least, most) => Math.min(Math.max(value, least), most);

function withSetting(address, name, value) {
  const url = new URL(address);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  return url.href.replace(/%2F|%2C/g, decodeURIComponent);
}

function remember(name, value) {
  history.replaceState(null, "", withSetting(location.href, name, value));
  for (const link of all("[data-keeps-view], .siblings a")) link.href = withSetting(link.href, name, value);
}

function show(name) {
  screens.dataset.showing = name;
  for (const figure of all("figure", screens)) figure.hidden = Boolean(name) && figure.dataset.name !== name;
  for (const link of all("[data-show]")) link.ariaCurrent = link.dataset.show === name ? "true" : null;
  remember("show", name);
  draw(view);
}

function flip() {
  const names = all("figure", screens).map((figure) => figure.dataset.name);
  show(names[(Math.max(names.indexOf(screens.dataset.showing), 0) + 1) % names.length]);
}

function draw({ zoom, left, top }) {
  view = { zoom, left: within(left, 0, 1 - 1 / zoom), top: within(top, 0, 1 - 1 / zoom) };
  for (const [name, value] of Object.entries(view)) screens.style.setProperty(`--${name}`, value);
  screens.classList.toggle("zoomed", zoom > 1);
  for (const image of all(".screen img")) {
    image.classList.toggle("sharp", image.clientWidth * zoom * devicePixelRatio > 2 * image.getAttribute("width"));
  }
  for (const button of all('[data-zoom="0"]')) button.textContent = `${+zoom.toFixed(1)}×`;
}

function settle(wanted = view) {
  draw(wanted);
  remember("zoom", view.zoom > 1 ? Object.values(view).map((value) => +value.toFixed(4)).join() : "");
}

// The point that is at (x, y) of the frame stays there.
function zoomed(factor, x, y) {
  const zoom = within(view.zoom * factor, 1, MOST_ZOOM);
  const shrunk = 1 / view.zoom - 1 / zoom;
  return { zoom, left: view.left + x * shrunk, top: view.top + y * shrunk };
}

// The buttons and keys go to the action, unless the view has been moved away from it.
function zoomBy(factor) {
  const [x, y] = (screens.dataset.focus ?? "0.5,0.5").split(",").map(Number);
  const isInView = [x - view.left, y - view.top].every((share) => share > -0.01 && share * view.zoom < 1.01);
  const { zoom } = zoomed(factor, 0.5, 0.5);
  settle(isInView ? { zoom, left: x - 0.5 / zoom, top: y - 0.5 / zoom } : zoomed(factor, 0.5, 0.5));
}

// Whether the key was one of the screens'. `way` is that of an arrow with Shift.
export function steer(key, way) {
  if (key === "f") flip();
  else if (key === "s") show("");
  else if (key === "z" && one(".screen")) zoomBy(view.zoom > 1 ? 0 : CLOSE_UP);
  else if (way) {
    for (const text of all(".terminal", screens)) text.scrollBy(0, (way[0] * text.clientHeight) / 2);
    settle({ ...view, left: view.left + way[1] / 4 / view.zoom, top: view.top + way[0] / 4 / view.zoom });
  } else return false;
  return true;
}

function follow(frame) {
  const share = (event) => {
    const box = frame.getBoundingClientRect();
    return [(event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height];
  };
  let grip = null;
  let resting = null;
  frame.addEventListener("pointerdown", (event) => {
    if (event.button || event.shiftKey) return;
    grip = { event, view, moved: false };
    frame.setPointerCapture(event.pointerId);
  });
  frame.addEventListener("pointermove", (event) => {
    if (!grip) return;
    grip.moved ||= Math.hypot(event.clientX - grip.event.clientX, event.clientY - grip.event.clientY) >= LEAST_DRAG;
    const [[x, y], [fromX, fromY], { zoom, left, top }] = [share(event), share(grip.event), grip.view];
    if (grip.moved) draw({ zoom, left: left - (x - fromX) / zoom, top: top - (y - fromY) / zoom });
  });
  frame.addEventListener("pointerup", (event) => {
    if (grip) settle(grip.moved ? view : zoomed(view.zoom > 1 ? 0 : CLOSE_UP, ...share(event)));
  });
  frame.addEventListener("lostpointercapture", () => (grip = null));
  const pinch = (event) => {
    if (!event.ctrlKey) return; // a pinch on a touchpad comes as the wheel with Ctrl
    event.preventDefault();
    draw(zoomed(2 ** (-within(event.deltaY, -50, 50) / 100), ...share(event)));
    clearTimeout(resting); // browsers limit how often the address may change
    resting = setTimeout(settle, 150);
  };
  frame.addEventListener("wheel", pinch, { passive: false });
}

if (screens) {
  const [zoom, left, top] = (new URLSearchParams(location.search).get("zoom") ?? "").split(",").map(Number);
  if ([zoom, left, top].every(Number.isFinite)) draw({ zoom: within(zoom, 1, MOST_ZOOM), left, top });
  all(".screen").forEach(follow);
  for (const button of all("[data-zoom]")) button.addEventListener("click", () => zoomBy(Number(button.dataset.zoom)));
  for (const link of all("[data-show]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      show(link.dataset.show);
    });
  }
}
