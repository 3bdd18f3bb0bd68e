// Draws each element that has a `data-figure`, and redraws it when that figure, the theme or its width changes.

import { heatmap, placeCursor } from "./heatmap.js";

const INSTANT = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/;
// A colour of tokens.css, with or without an opacity: var(--fill/0.2).
const CSS_COLOUR = /^var\((--[\w-]+)(?:\/([\d.]+))?\)$/;
const FORMAT_KEYS = new Set(["hovertemplate", "value"]);
const TIME_KEYS = new Set(["x", "x0", "x1", "base", "range", "tickvals", "include"]);

const FONT_FAMILY = "Inter Variable, system-ui, sans-serif";
const AXIS = {
  gridcolor: "var(--line)",
  linecolor: "var(--line)",
  zeroline: false,
  automargin: true,
  separatethousands: true,
  ticklabelstandoff: 6,
  title: { font: { size: 12 }, standoff: 10 },
};
const LAYOUT = {
  margin: { l: 8, r: 8, t: 8, b: 8 },
  paper_bgcolor: "transparent",
  plot_bgcolor: "transparent",
  colorway: ["var(--fill)", "var(--ink)", "var(--muted)"],
  font: { family: FONT_FAMILY, size: 12, color: "var(--muted)" },
  hoverlabel: { bgcolor: "var(--surface)", bordercolor: "var(--edge)", font: { family: FONT_FAMILY, color: "var(--ink)" }, namelength: -1 },
  legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  // On a touch screen, a drag scrolls the page.
  dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  xaxis: AXIS,
  yaxis: AXIS,
};
const CONFIG = { displayModeBar: false, showTips: false };

// A downloaded report has Plotly inside it, no pages to lead to, and the site's time zone.
const REPORT_ZONE = document.documentElement.dataset.reportZone;

let plotly = window.Plotly;
function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { onload: resolve, onerror: reject });
    script.src = new URL("../vendor/plotly/plotly-cartesian.min.js", import.meta.url);
    document.head.append(script);
  });
  return plotly;
}

/** Returns the colour that a variable of tokens.css has right now. */
function colour(token, opacity = 1) {
  const probe = document.head.appendChild(document.createElement("meta"));
  probe.style.color = `var(${token})`;
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${red},${green},${blue},${opacity})`;
}

/** Plotly knows no time zones, so it is given the viewer's wall-clock time. */
function toLocalTime(instant) {
  const at = new Date(instant);
  if (REPORT_ZONE) return at.toLocaleString("sv", { timeZone: REPORT_ZONE });
  return new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

/** Resolves colours and times. Plotly reads markup in any text, so all text but formats is escaped. */
function prepare(value, key, colours) {
  if (Array.isArray(value)) return value.map((item) => prepare(item, key, colours));
  if (value && typeof value === "object") {
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, prepare(item, name, colours)]));
  }
  if (typeof value !== "string" || FORMAT_KEYS.has(key)) return value;
  if (key.includes("color") && CSS_COLOUR.test(value)) return (colours[value] ??= colour(...value.match(CSS_COLOUR).slice(1)));
  if (TIME_KEYS.has(key) && INSTANT.test(value)) return toLocalTime(value);
  return value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("\n", "<br>");
}

const drawnStates = new Map();
const resizeObserver = new ResizeObserver(() => drawAll());

async function draw(chart, theme) {
  const state = [theme, chart.clientWidth, chart.dataset.figure].join();
  if (drawnStates.get(chart) === state) return;
  if (!drawnStates.has(chart)) resizeObserver.observe(chart);
  drawnStates.set(chart, state);
  if (!chart.clientWidth) return;
  await loadPlotly();
  const figure = JSON.parse(chart.dataset.figure);
  const { data, layout = {}, x } = figure.cells ? heatmap(figure.cells, chart.clientWidth) : figure;
  if (layout.height) chart.style.height = `${layout.height}px`;
  // An unchanged `uirevision` keeps the viewer's zoom and hidden traces.
  const fullLayout = { uirevision: "same", template: { layout: LAYOUT }, ...layout, width: chart.clientWidth, height: chart.clientHeight };
  // Traces without an `x` of their own share the figure's.
  const traces = data.map((trace) => ({ x, ...trace }));
  const isFirstDraw = !chart.on;
  const isResized = !isFirstDraw && chart.layout.width !== fullLayout.width;
  await Plotly.react(chart, { ...prepare({ data: traces, layout: fullLayout }, "", {}), config: CONFIG });
  // A legend that wraps otherwise at the new width is placed by the old margin, and only the next drawing mends that.
  if (isResized) await Plotly.redraw(chart);
  // A point's `customdata` is the address of its page.
  if (isFirstDraw && !REPORT_ZONE) chart.on("plotly_click", ({ points: [{ customdata }] }) => customdata && location.assign(customdata));
  if (figure.cells) placeCursor(chart);
}

function drawAll() {
  for (const chart of drawnStates.keys()) {
    if (chart.isConnected) continue;
    window.Plotly?.purge(chart);
    resizeObserver.unobserve(chart);
    drawnStates.delete(chart);
  }
  const theme = document.documentElement.className;
  for (const chart of document.querySelectorAll("[data-figure]")) draw(chart, theme);
}

new MutationObserver(drawAll).observe(document.documentElement, { attributeFilter: ["class"] });
new MutationObserver((changes) => {
  if (changes.some(({ type, target }) => type === "attributes" || !target.closest?.("[data-figure]"))) drawAll();
}).observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-figure"] });
drawAll();
