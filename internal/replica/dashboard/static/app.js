// @ts-check
// Asks the server for its state each second, while the page is in view, and draws it.
import { refreshChanges } from "./changes.js";
import { Chart } from "./chart.js";
import { freezeDetails, refreshDetails } from "./details.js";
import { Refusal, byId, clock, count, duration, get, unknown } from "./dom.js";
import { updateNodes } from "./nodes.js";
import { updatePanels } from "./panels.js";
import "./search.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").State} State */

/** How old a state may be and still count as live, in milliseconds. */
const liveFor = 4000;

const root = document.documentElement;
const stage = /** @type {HTMLSelectElement} */ (byId("stage"));
const latency = new Chart(byId("latency"), duration);
const churn = new Chart(byId("churn"), count);

/** @type {State | undefined} */ let state;
let heard = 0, asked = 0, paused = false, trouble = "";
/** Why the page is not live, or "". */
let frozen = "";

/** Says whether the page is live, and reports whether that has changed. */
function judge() {
  const late = asked > 0 && Date.now() - (heard || asked) > liveFor && "Waiting for the server.";
  const cause = paused ? "Paused." : trouble || late, was = frozen;
  frozen = cause ? cause + (heard ? ` This is how things stood at ${clock(heard)}.` : "") + (trouble && !paused ? " Retrying…" : "") : "";
  show(byId("lost"), frozen);
  byId("lost").hidden = !frozen;
  document.body.classList.toggle("frozen", Boolean(frozen));
  document.body.classList.toggle("paused", paused);
  // A page that has only just been resumed, or come into view, has no cause for alarm yet.
  document.body.classList.toggle("calm", paused || (!trouble && Date.now() - asked < liveFor));
  document.title = paused ? "ambit (paused)" : document.hidden ? "ambit (not watching)" : frozen ? "ambit (disconnected)" : state?.verdict.problems.length ? "ambit: " + state.verdict.summary : "ambit";
  freezeDetails(frozen && (paused ? "Paused: this is not being updated." : "Not live: this may be out of date."));
  return frozen !== was;
}

function drawCharts() {
  if (!state) return;
  const end = frozen ? heard : undefined;
  latency.update(state.series, end, state.answering ? "Nothing has been timed in five minutes." : unknown, ["p50", "p90", "p99"].map((label, i) => ({ label, color: "s" + i, value: (p) => p.latency[stage.value]?.[i] })));
  churn.update(state.series, end, state.answering ? "No event or push in five minutes." : unknown, [
    { label: "changes", color: "s0", value: (p) => p.changes },
    { label: "irrelevant", color: "s3", value: (p) => p.irrelevant },
    { label: "pushes", color: "s1", value: (p) => p.pushes },
  ]);
}

function render() {
  judge();
  if (!state) return;
  updatePanels(state, frozen ? heard : undefined);
  updateNodes(state);
  drawCharts();
}

async function refresh() {
  if (asked) return;
  asked = Date.now();
  try {
    const next = /** @type {State} */ (await get("state"));
    if (!paused) [state, heard, trouble] = [next, Date.now(), ""];
  } catch (error) {
    trouble = error instanceof Refusal ? `The server refused: ${error.message}.` : "Lost the connection to the server.";
  }
  asked = 0;
  render();
}

function poll() {
  if (!paused && !document.hidden) {
    refresh();
    refreshChanges();
    refreshDetails();
  }
  if (judge()) render();
}

/** @param {boolean} dark */
function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  show(byId("theme"), dark ? "Light" : "Dark");
  render();
}

/** Reads the chosen theme, or sets it. A browser may forbid storage. @param {string} [theme] */
function chosenTheme(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme");
  } catch {
    return null;
  }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const applyTheme = () => setTheme(chosenTheme() ? chosenTheme() === "dark" : prefersDark.matches);
prefersDark.onchange = applyTheme;
byId("theme").onclick = () => {
  setTheme(root.dataset.theme !== "dark");
  chosenTheme(root.dataset.theme);
};
byId("pause").onclick = () => {
  paused = !paused;
  show(byId("pause"), paused ? "Resume" : "Pause");
  poll();
};
stage.onchange = drawCharts;
addEventListener("resize", render);
document.addEventListener("visibilitychange", poll);
applyTheme();
poll();
setInterval(poll, 1000);
