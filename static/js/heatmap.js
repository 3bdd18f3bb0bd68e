// Lays a fleet out as a heat map of square cells, which keys can walk. Only the browser knows how many fit in a row.

const HEIGHT = 260;
const ROOT = new URL("../../", import.meta.url).pathname;

/** `names` are separated by spaces. `levels` has a letter per node: a to k for 0 to 100%, upper case for a warning. */
export function heatmap({ names, levels }, width) {
  const nodes = names.split(" ");
  const side = Math.min(26, Math.max(2, Math.floor(Math.sqrt((width * HEIGHT) / nodes.length))));
  const columns = Math.floor(width / side);
  const rows = Math.ceil(nodes.length / columns);
  const grid = (cell) =>
    Array.from({ length: rows }, (_, row) =>
      Array.from({ length: columns }, (_, column) => {
        const place = row * columns + column;
        return place < nodes.length ? cell(nodes[place], levels[place].toLowerCase().charCodeAt() - 97, levels[place] < "a") : null;
      }),
    );
  const gap = side > 12 ? 3 : side > 6 ? 2 : side > 3 ? 1 : 0;
  const axis = { visible: false, fixedrange: true };
  return {
    data: [{
      type: "heatmap",
      z: grid((name, level, warned) => (warned ? 20 : level)),
      text: grid((name, level, warned) => `${name}\nAbout ${100 - level * 10}% available${warned ? "\nNeeds attention" : ""}`),
      customdata: grid((name) => `${ROOT}nodes/${name}/`),
      colorscale: [[0, "var(--track)"], [0.5, "var(--action)"], [1, "var(--warn-fill)"]],
      zmin: 0, zmax: 20, xgap: gap, ygap: gap, showscale: false, hoverongaps: false, hoverinfo: "text",
    }],
    layout: { margin: { l: 0, r: 0, t: 0, b: 0 }, xaxis: axis, yaxis: { ...axis, autorange: "reversed" }, height: rows * side },
  };
}

/** A link over one square is the map's only tab stop. When the map is redrawn, it stays with its node. */
export function placeCursor(chart) {
  const cursor = chart.querySelector(".heat-cursor") ?? addCursor(chart);
  moveCursor(chart, cursor, (place) => place);
}

function addCursor(chart) {
  const cursor = chart.appendChild(Object.assign(document.createElement("a"), { className: "heat-cursor" }));
  cursor.addEventListener("focus", () => placeCursor(chart));
  cursor.addEventListener("blur", () => Plotly.Fx.unhover(chart));
  cursor.addEventListener("keydown", (event) => {
    const row = chart.data[0].z[0].length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    moveCursor(chart, cursor, (place) => place + step);
  });
  return cursor;
}

function moveCursor(chart, cursor, move) {
  const { customdata, text } = chart.data[0];
  const links = customdata.flat().filter(Boolean);
  const place = Math.min(Math.max(move(Math.max(links.indexOf(cursor.getAttribute("href")), 0)), 0), links.length - 1);
  const columns = customdata[0].length;
  const [row, column] = [Math.floor(place / columns), place % columns];
  const [width, height] = [chart.clientWidth / columns, chart.clientHeight / customdata.length];
  Object.assign(cursor, { href: links[place], ariaLabel: text[row][column].replaceAll("<br>", ". ") });
  Object.assign(cursor.style, { left: `${column * width}px`, top: `${row * height}px`, width: `${width}px`, height: `${height}px` });
  if (document.activeElement === cursor) Plotly.Fx.hover(chart, { xval: column, yval: row });
}
