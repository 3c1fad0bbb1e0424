// @ts-check
// Asks the server for its state each second, while the page is in view, and draws it.
import { Chart } from "./chart.js";
import { refreshDetails } from "./details.js";
import { Refusal, byId, count, duration, get, show } from "./dom.js";
import { updateMap } from "./map.js";
import { updatePanels } from "./panels.js";

/** @typedef {import("./types.js").State} State */

const root = document.documentElement;
const stage = /** @type {HTMLSelectElement} */ (byId("stage"));
const latency = new Chart(byId("latency"), duration, "Nothing has been timed in the last five minutes.");
const churn = new Chart(byId("churn"), count, "No event or push in the last five minutes.");

/** @type {State | undefined} */ let state;
/** @type {Date | undefined} */ let heard;
let paused = false;

function render() {
  if (!state) return;
  updatePanels(state);
  updateMap(state.nodes);
  latency.update(state.series, ["p50", "p90", "p99"].map((label, i) => ({ label, color: "s" + i, value: (p) => p.latency[stage.value]?.[i] })));
  churn.update(state.series, [
    { label: "changes", color: "s0", value: (p) => p.changes },
    { label: "irrelevant", color: "s3", value: (p) => p.irrelevant },
    { label: "pushes", color: "s1", value: (p) => p.pushes },
  ]);
}

async function refresh() {
  let trouble = "";
  try {
    state = /** @type {State} */ (await get("state"));
    heard = new Date();
  } catch (error) {
    trouble = error instanceof Refusal ? `The server refused: ${error.message}.` : "Lost the connection to the server.";
    trouble += heard ? ` This is how things stood at ${heard.toLocaleTimeString()}. Retrying…` : " Retrying…";
  }
  show(byId("lost"), trouble);
  byId("lost").hidden = !trouble;
  document.body.classList.toggle("lost", Boolean(trouble));
  document.title = trouble ? "ambit (disconnected)" : "ambit";
  render();
}

async function poll() {
  try {
    if (!paused && !document.hidden) await Promise.all([refresh(), refreshDetails()]);
  } finally {
    setTimeout(poll, 1000);
  }
}

/** @param {boolean} dark */
function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  show(byId("theme"), dark ? "Light" : "Dark");
  render();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(root.dataset.theme !== "dark");
byId("pause").onclick = () => {
  paused = !paused;
  byId("pause").ariaPressed = String(paused);
  show(byId("pause"), paused ? "Paused" : "Pause");
};
stage.onchange = render;
addEventListener("resize", render);
setTheme(prefersDark.matches);
poll();
