// Lays a fleet out as a heat map of square cells. Only the browser knows how many fit in a row.

const HEIGHT = 260;

/** `names` are separated by spaces. `levels` has a letter per node: a to k for 0 to 100%, upper case for a warning. */
export function heatmap({ names, levels }, width) {
  const nodes = names.split(" ");
  const side = Math.min(26, Math.max(3, Math.floor(Math.sqrt((width * HEIGHT) / nodes.length))));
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
      text: grid((name, level, warned) => `${name}\nAbout ${level * 10}% full${warned ? "\nNeeds attention" : ""}`),
      customdata: grid((name) => `/nodes/${name}/`),
      colorscale: [[0, "var(--track)"], [0.5, "var(--action)"], [1, "var(--warn-fill)"]],
      zmin: 0, zmax: 20, xgap: gap, ygap: gap, showscale: false, hoverongaps: false, hoverinfo: "text",
    }],
    layout: { margin: { l: 0, r: 0, t: 0, b: 0 }, xaxis: axis, yaxis: { ...axis, autorange: "reversed" }, height: rows * side },
  };
}
