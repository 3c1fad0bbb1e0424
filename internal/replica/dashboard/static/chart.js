// @ts-check
import { clock, duration, el } from "./dom.js";
import { show } from "./show.js";

/** @typedef {import("./types.js").Point} Point */
/** @typedef {{label: string, color: string, value: (p: Point) => number | undefined}} Line */

const height = 160, top = 8, bottom = 22, left = 50, right = 6;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** Lines over time on a logarithmic scale. The legend reads the point under the pointer, or the latest. */
export class Chart {
  /** @type {Point[]} */ #points = [];
  /** @type {Line[]} */ #lines = [];
  /** @type {number | undefined} */ #pointer;
  /** @type {number | undefined} */ #end;
  #box;
  #format;
  #empty = "";

  /** @param {HTMLElement} box @param {(v: number) => string} format */
  constructor(box, format) {
    this.#box = box;
    this.#format = format;
    box.onpointermove = box.onpointerleave = (e) => {
      this.#pointer = e.type === "pointermove" ? e.clientX - box.getBoundingClientRect().left : undefined;
      this.#draw();
    };
  }

  /** @param {Point[]} points @param {number | undefined} end the time of the last point, unless that is now @param {string} empty @param {Line[]} lines */
  update(points, end, empty, lines) {
    this.#empty = empty;
    this.#end = end;
    this.#points = points;
    this.#lines = lines;
    this.#draw();
  }

  #draw() {
    const points = this.#points, width = this.#box.clientWidth;
    const values = this.#lines.flatMap((line) => points.map((p) => line.value(p) ?? 0)).filter((v) => v > 0);
    if (values.length === 0) return show(this.#box, el("p.empty", this.#empty));

    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.max(low + 1, Math.ceil(Math.log10(Math.max(...values))));
    const span = [30e3, 60e3, 120e3, 180e3, 240e3].find((s) => s >= points[0].age) ?? 300e3;
    const x = (/** @type {number} */ age) => left + (width - left - right) * Math.max(0, 1 - age / span);
    const y = (/** @type {number} */ v) => top + (height - top - bottom) * (high - Math.log10(v)) / (high - low);

    const parts = [];
    for (let power = low; power <= high; power++) {
      const at = y(10 ** power);
      parts.push(svg("line", { x1: left, x2: width - right, y1: at, y2: at }),
        svg("text", { x: left - 7, y: at + 4, "text-anchor": "end" }, this.#format(10 ** power)));
    }
    for (let age = 0; age <= span; age += span > 60e3 ? 60e3 : span / 3) {
      parts.push(svg("text", { x: x(age), y: height - 2, "text-anchor": age ? "middle" : "end" }, age ? "−" + (age % 60e3 ? duration(age) : age / 60e3 + " min") : this.#end ? clock(this.#end) : "now"));
    }
    for (const line of this.#lines) {
      let d = "", joined = false;
      for (const p of points) {
        const v = line.value(p);
        if (v) d += `${joined ? "L" : "M"}${x(p.age).toFixed(1)} ${y(v).toFixed(1)}h0`;
        joined = Boolean(v);
      }
      parts.push(svg("path", { d, class: line.color }));
    }

    const pointer = this.#pointer;
    let read = points[points.length - 1];
    if (pointer !== undefined) {
      read = points.reduce((a, b) => (Math.abs(x(b.age) - pointer) < Math.abs(x(a.age) - pointer) ? b : a));
      parts.push(svg("line", { class: "cursor", x1: x(read.age), x2: x(read.age), y1: top, y2: height - bottom }));
    }
    const legend = this.#lines.map((line) => {
      const v = line.value(read);
      return el("span", el("i." + line.color), line.label + " ", el("b", v === undefined ? "–" : this.#format(v)));
    });
    show(this.#box, svg("svg", { "aria-hidden": "true" }, ...parts), el("div.legend", ...legend, pointer !== undefined && el("span", clock((this.#end ?? Date.now()) - read.age))));
  }
}
