// Draws each element of the class chart from its points, in the colours that the style sheet gives it.
import uPlot from "../lib/uplot.js";

const sheet = Object.assign(document.createElement("link"), { rel: "stylesheet", href: "/lib/uplot.css" });
await new Promise((resolve) => {
  sheet.onload = sheet.onerror = resolve;
  document.head.prepend(sheet);
});

const shortestSpan = 300;
/** @type {Map<HTMLElement, uPlot>} */
const plots = new Map();
const sizes = new ResizeObserver(() => draw());
new MutationObserver(() => draw()).observe(document.documentElement, { attributeFilter: ["data-theme"] });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());

/**
 * @param {HTMLElement} element
 * @returns {uPlot.Options}
 */
function optionsFor(element) {
  const style = getComputedStyle(element);
  /** @type {uPlot.Axis} */
  const axis = { stroke: () => style.caretColor, font: `11px ${style.fontFamily}`, ticks: { show: false }, grid: { stroke: () => style.borderTopColor, width: 1 } };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    cursor: { y: false, drag: { x: false } },
    legend: { markers: { show: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - shortestSpan), last] },
      y: { range: (_, __, most) => [0, most * 1.25 || 1] },
    },
    axes: [{ ...axis, size: 24, space: 70, incrs: [60, 120, 300, 600, 900, 1800], values: "{HH}:{mm}", grid: { show: false } }, { ...axis, size: 40 }],
    series: [
      { label: "at", value: "{HH}:{mm}:{ss}" },
      { label: element.dataset.unit, width: 2, stroke: () => style.color, fill: () => `color-mix(in srgb, ${style.color} 14%, transparent)`, points: { show: (plot) => plot.data[0].length < 2 } },
    ],
  };
}

/** @returns {void} */
export function draw() {
  for (const [element, plot] of plots) {
    if (element.isConnected) continue;
    plot.destroy();
    plots.delete(element);
    sizes.unobserve(element);
  }
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".chart"))) {
    /** @type {uPlot.AlignedData} */
    const points = JSON.parse(element.dataset.points ?? "[[],[]]");
    const plot = plots.get(element) ?? new uPlot(optionsFor(element), points, element);
    if (!plots.has(element)) sizes.observe(element);
    plots.set(element, plot);
    plot.setSize({ width: element.clientWidth, height: element.clientHeight });
    plot.setData(points);
  }
}
